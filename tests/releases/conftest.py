import json
import sys
import tarfile
from pathlib import Path

import pytest

from relocation import PLACEHOLDER, relocate, rewrite

HERE = Path(__file__).parent
USERS_MODULES = ("mood_task", "my_parts", "capitals_task", "capitals_model", "stop")
# What CHANGELOG.md asks of a user whose module imports the names of the first release.
UPGRADE = {
    "from experiments.backend import keras, tf": "import tensorflow as tf\nimport tf_keras as keras",
    "from experiments.models.dropout import Dropout\n": "",
    "dropout: Dropout": "dropout",
    # And of one whose callback only watches, so that a command without it still finds their runs.
    "(tf_keras.callbacks.Callback):\n": "(tf_keras.callbacks.Callback):\n    only_watches = True\n",
}


def upgrade(source):
    for old, new in UPGRADE.items():
        source = source.replace(old, new)
    return source


@pytest.fixture
def release(tmp_path, monkeypatch):
    """Unpacks a release's runs into the current folder, and returns what that release made of them."""

    def unpack(number):
        with tarfile.open(HERE / f"format_{number}.tar.gz") as archive:
            archive.extractall(tmp_path, filter="data")
        relocate(tmp_path, PLACEHOLDER, str(tmp_path))
        for name in ("my_parts.py", "stop.py"):
            rewrite(tmp_path / name, upgrade)
        monkeypatch.chdir(tmp_path)
        monkeypatch.syspath_prepend(tmp_path)
        return json.loads((tmp_path / "expected.json").read_text())

    yield unpack
    for module in USERS_MODULES:
        sys.modules.pop(module, None)


@pytest.fixture
def format_1(release):
    return release(1)


@pytest.fixture
def format_2(release):
    return release(2)


@pytest.fixture
def format_3(release):
    return release(3)
