import sys

import pytest

from experiments import compare


@pytest.fixture
def printed(monkeypatch, capsys):
    """Runs `experiments.compare` in this process, and returns what it prints."""

    def printed(*arguments):
        monkeypatch.setattr(sys, "argv", ["compare", *map(str, arguments)])
        capsys.readouterr()
        compare.main()
        return capsys.readouterr().out

    return printed
