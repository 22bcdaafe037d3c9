"""An entry of the cache is made again when the code that makes it changes, and only then."""

import shutil
import sys
import threading
from pathlib import Path

import pytest

from experiments.core import source_code
from experiments.features import preparation

from support import prepared_for, task_for

FROZEN = "task=classify data=sample task.head=mean tuning=frozen trainer.steps=0"


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Changes a file in a copy of the package, from which keys are then made."""
    copy = shutil.copytree(source_code.PACKAGE, tmp_path / "package", ignore=shutil.ignore_patterns("*.pyc"))
    monkeypatch.setattr(source_code, "PACKAGE", copy)

    def edit(name):
        with open(copy / name, "a") as file:
            file.write("CHANGED = True\n")
        source_code.of_packages.cache_clear()

    yield edit
    source_code.of_packages.cache_clear()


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


@pytest.mark.parametrize("name", ["classify", "ner", "squad"])
@pytest.mark.heavy
def test_features_follow_all_the_code_that_makes_them(toy, tmp_path, makers, edit, name):
    task = task_for(*toy, f"task={name}", "data=sample", f"cache_dir={tmp_path}/cache")
    folders = [prepared_for(task)["train"].folder]
    edit("analysis/plot.py")
    edit("training/step.py")
    assert prepared_for(task)["train"].folder == folders[0]
    assert {"data/features.py", "models/tokenizer.py"} <= makers["train"]
    for file in sorted(makers["train"]):
        edit(file)
        folders.append(prepared_for(task)["train"].folder)
    assert len(set(folders)) == len(folders)


@pytest.mark.heavy
def test_vectors_follow_all_the_code_that_makes_them(run, tmp_path, makers, edit):
    def encodes():
        makers.clear()
        run(FROZEN, "task.head_init=fitted", "fresh=true", f"cache_dir={tmp_path}/cache")
        return makers.get("vectors", set())

    files = encodes()
    assert {"models/blocks.py", "training/inference.py"} <= files and not encodes()
    for file in {name.partition("/")[0]: name for name in sorted(files)}.values():  # one of each package
        edit(file)
        assert encodes(), file
