import os
from pathlib import Path

import pytest

import experiments

from support import ROOT, run_command, write_toy_bert


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Features go to a folder of the test run. Hub models stay where they are."""
    os.environ.setdefault(
        "HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser() / "huggingface")
    )
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("EXPERIMENTS_TEST_DATA", ROOT.parent / "shared/data")).resolve()
    if not folder.is_dir():
        pytest.skip(f"the public data sets are not in {folder}; set EXPERIMENTS_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """The overrides for a tiny BERT with random weights, in float32."""
    folder = write_toy_bert(tmp_path_factory.mktemp("models") / "toy")
    return [f"model.source={folder}", "trainer.precision=float32"]


@pytest.fixture
def run(toy, tmp_path):
    """Runs the toy model in this process, with overrides given as text."""

    def run(text="", *more):
        return experiments.run(*toy, f"output_dir={tmp_path / 'outputs'}", *text.split(), *more)

    return run


@pytest.fixture
def command(toy, tmp_path):
    """Runs the toy model through the real command."""

    def command(text="", *more, **options):
        return run_command(*toy, *text.split(), *more, cwd=tmp_path, **options)

    return command
