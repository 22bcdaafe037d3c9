"""An entry of the cache is made again when the code that makes it changes, and only then."""

import shutil
import sys
import threading
from pathlib import Path

import pytest

from experiments.core import source_code
from experiments.features import cache, preparation

from support import fitted_to_data, prepared_for, task_for

OTHERS = ("classify", "ner", "squad")
FROZEN = "task=classify data=sample task.head=mean tuning=frozen trainer.steps=0"


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Adds a line to a file in a copy of the package, from which keys are then made."""
    copy = shutil.copytree(
        source_code.PACKAGE, tmp_path / "experiments", ignore=shutil.ignore_patterns("*.pyc")
    )
    monkeypatch.setattr(source_code, "PACKAGE", copy)

    def forget():
        source_code._of_our_modules.cache_clear()
        source_code._loaded.clear()

    def edit(name, line="CHANGED = True"):
        with open(copy / name, "a") as file:
            file.write(f"{line}\n")
        forget()

    yield edit
    forget()


@pytest.fixture
def makers(monkeypatch):
    """By the title of an entry, our files whose functions really ran while it was being made."""
    found, opened, package = {}, preparation._opened, str(Path(preparation.__file__).parents[1])

    def watched(folder, title, layout, fill):
        def note(frame, event, _):
            name = frame.f_code.co_filename
            if name.startswith(package) and frame.f_code.co_flags & 1:  # a function, and no module or class
                found.setdefault(title, set()).add(name.removeprefix(f"{package}/"))

        def watched_fill():
            for watch in (sys.settrace, threading.settrace):
                watch(note)
            try:
                fill()
            finally:
                for watch in (sys.settrace, threading.settrace):
                    watch(None)

        return opened(folder, title, layout, watched_fill)

    monkeypatch.setattr(preparation, "_opened", watched)
    return found


@pytest.mark.slow
@pytest.mark.parametrize("name", ["nq", *(pytest.param(name, marks=pytest.mark.heavy) for name in OTHERS)])
def test_features_follow_the_code_that_makes_them_and_no_comment(toy, tmp_path, makers, edit, name):
    task = task_for(*toy, f"task={name}", "data=sample", f"cache_dir={tmp_path}/cache")
    folders = [prepared_for(task)["train"].folder]
    featurizer, train = fitted_to_data(task).featurizer, task.dataset.for_training()["train"]
    assert {"features/features.py", "models/tokenizer.py", "datasets/dataset.py"} <= makers["train"]
    for file in ("comparison/__init__.py", "training/step.py", "tasks/translate/featurizer.py"):
        edit(file)
    for file in makers["train"]:
        edit(file, "# A comment.")
    assert cache.folder_of(task.dataset, featurizer, train) == folders[0]
    for file in sorted(makers["train"]):
        edit(file)
        folders.append(cache.folder_of(task.dataset, featurizer, train))
        assert folders[-1] != folders[-2], file


@pytest.mark.heavy
def test_vectors_follow_all_the_code_that_makes_them(run, tmp_path, makers, edit):
    def encodes():
        makers.clear()
        run(FROZEN, "task.head_init=fitted", "fresh=true", f"cache_dir={tmp_path}/cache")
        return makers.get("vectors", set())

    files = encodes()
    assert {"models/blocks.py", "inference/packed_runner.py"} <= files and not encodes()
    for file in {name.partition("/")[0]: name for name in sorted(files)}.values():  # one of each package
        edit(file)
        assert encodes(), file
