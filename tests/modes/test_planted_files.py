"""Wherever a mode writes, the user's files, edits and links stay as they were, on a full disk too."""

import errno
import os
import random
import resource
import shutil
import signal
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import pytest

import experiments
from experiments import RunFailed, UserError
from experiments.core import storage
from experiments.runs.folder import Run

from support import SAMPLES, largest_gap, last_weights

pytestmark = pytest.mark.slow
TRAINING = "task=classify data=sample trainer.steps=4 trainer.eval_every=1 trainer.keep_checkpoints=4"
NEW_TEXTS = f"data.test={SAMPLES}/tickets/eval.csv"
COMMANDS = [
    "mode=report run=outputs/run",
    "mode=report run=outputs/run output=pages/mine.html",
    f"mode=predict run=outputs/run {NEW_TEXTS}",
    f"mode=predict run=outputs/run {NEW_TEXTS} output=predicted",
    "mode=export run=outputs/run export_format=huggingface",
    "mode=eval run=outputs/run",
    "mode=score run=outputs/run predictions=outputs/run/predictions/eval.csv",
    "mode=list",
    "mode=prepare run=outputs/run",
    "mode=check run=outputs/run",
    "run=outputs/run trainer.steps=6 trainer.keep_checkpoints=1",
    "mode=clean confirm=true cache_dir=cache",
]
WRITTEN = (
    "pages/*",
    "predicted/*",
    "outputs/run/report/*",
    "outputs/run/export/*/*",
    "outputs/run/predictions/**/*.csv",
)


@pytest.fixture(scope="module")
def used_project(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("used")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        experiments.run(*toy, *TRAINING.split(), "run=outputs/run")
        for command in COMMANDS[:5]:
            experiments.run(*command.split())
    return folder


@pytest.fixture
def project(used_project, tmp_path, monkeypatch):
    """A run with its report, predictions and export, in the current folder."""
    monkeypatch.chdir(shutil.copytree(used_project, tmp_path / "project"))


@contextmanager
def full_disk():
    """No file can grow, by the kernel's own limit."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def state_of(path):
    return os.readlink(path) if path.is_symlink() else path.read_bytes()


def files_in(folder):
    return {path: state_of(path) for path in Path(folder).rglob("*") if path.is_file()}


def plant(choice):
    """Returns what was planted: new files, edits of ours, and links in the place of ours."""
    ours = sorted(path for pattern in WRITTEN for path in Path().glob(pattern))
    Path("elsewhere").mkdir()
    planted = []
    for folder in [path for path in Path().rglob("*") if path.is_dir() and ".lease" not in path.parts]:
        (folder / "notes.txt").write_text(f"mine, in {folder}")
        (folder / "loop").symlink_to(folder.resolve())
        planted += [folder / "notes.txt", folder / "loop"]
    for number, path in enumerate(choice.sample([each for each in ours if each.name[0] != "."], 4)):
        if choice.random() < 0.5:
            path.write_bytes(path.read_bytes() + b"\n")
        else:
            planted.append(path.rename(f"elsewhere/{number}"))
            path.symlink_to(planted[-1].resolve())
        planted.append(path)
    step = choice.choice(sorted(Path("outputs/run/checkpoints").glob("step-*")))
    moved = step.rename("elsewhere/step")
    step.symlink_to(moved.resolve())
    planted = [path for path in planted if step not in path.parents]
    return {path: state_of(path) for path in [*planted, step, *moved.iterdir()]}


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.heavy) for n in range(1, 12))])
@pytest.mark.heavy
def test_every_mode_leaves_what_the_user_planted(project, seed, capsys):
    planted = plant(random.Random(seed))
    for command in COMMANDS:
        for disk in (full_disk, nullcontext) if seed % 2 else (nullcontext,):
            with suppress(UserError, *((OSError, RunFailed) if disk is full_disk else ())), disk():
                experiments.run(*command.split())
            for path, before in planted.items():
                aside = path.parent / "earlier-1" / path.name  # where an extended run puts edited predictions
                assert state_of(aside if os.path.lexists(aside) else path) == before, (command, path)
    assert Run("outputs/run").checkpoints.are_cleaned and Run("outputs/run").weights("best")


@pytest.mark.parametrize("name", ["errors.csv", "index.html"])
def test_a_report_replaces_neither_corrections_nor_a_page_of_the_users(project, name):
    Path("outputs/run/report", name).write_text("mine")
    before = files_in("outputs/run/report")
    with pytest.raises(UserError, match=f"{name} would overwrite"):
        experiments.run(*COMMANDS[0].split())
    assert files_in("outputs/run/report") == before


@pytest.mark.parametrize("failing", ["README.md", "model.safetensors", "config.json"])
def test_an_export_that_fails_to_arrive_leaves_the_working_one(project, monkeypatch, failing):
    folder = Path("outputs/run/export/huggingface").resolve()
    before, replace = files_in(folder), os.replace

    def full(source, target):
        if target == str(folder / failing) and storage.DRAFT.fullmatch(Path(source).name):
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, target)

    monkeypatch.setattr(os, "replace", full)
    with pytest.raises(OSError, match="No space"):
        experiments.run(*COMMANDS[4].split(), "checkpoint=3")
    ledger = folder / ".written.sha256"
    assert files_in(folder) | {ledger: None} == before | {ledger: None}


@pytest.mark.heavy
@pytest.mark.parametrize("known_by", ["its pin", "its settings"])
def test_cleaning_keeps_the_checkpoint_that_another_run_starts_from(project, known_by):
    place = "too/deep/to/be/found" if known_by == "its pin" else "outputs"
    started = experiments.run(
        *TRAINING.split(), "model.source=outputs/run", "model.checkpoint=3", f"output_dir={place}"
    )
    weights = last_weights(started)
    if known_by == "its settings":  # as with the runs of earlier releases
        shutil.rmtree("outputs/run/checkpoints/.pins")
    experiments.run("mode=clean", "run=outputs/run", "confirm=true")
    assert set(Run("outputs/run").checkpoints.steps()) == {3, Run("outputs/run").result()["best_step"]}
    assert largest_gap(last_weights(experiments.run(f"like={started.run}")), weights) == 0


def test_cleaning_follows_no_link_and_spares_an_edited_checkpoint(project):
    Path("linked").mkdir()
    Path("linked/run").symlink_to(Path("outputs/run").resolve())
    before = files_in("outputs")
    assert (
        experiments.run("mode=clean", "output_dir=linked", "confirm=true", "cache_dir=cache").details["bytes"]
        == 0
    )
    assert files_in("outputs") == before
    edited = Path("outputs/run/checkpoints/step-00000004/optimizer.safetensors")
    edited.write_text("mine")
    experiments.run(*COMMANDS[-1].split())
    assert list(Path("outputs").rglob("optimizer.safetensors")) == [edited]


def test_cleaning_frees_space_on_a_full_disk(project, capsys):
    with full_disk():
        experiments.run(*COMMANDS[-1].split())
    assert [path.name for path in Path("outputs/run/checkpoints").rglob("*.safetensors")] == [
        "weights.safetensors"
    ]
    assert experiments.run("mode=list").details["runs"][0]["status"] == "finished, cleaned"


def test_a_loop_of_links_lists_each_run_once(project):
    for link in ("outputs/again", "outputs/run/again"):
        Path(link).symlink_to(Path("outputs").resolve())
    assert len(experiments.run("mode=list").details["runs"]) == 1


def test_a_run_that_has_lost_its_identity_is_still_guarded(project):
    shutil.copytree("outputs/run", "damaged")
    Path("damaged/identity.json").unlink()
    with pytest.raises(experiments.UserError, match="a run's own file"):
        experiments.run("mode=predict", "run=outputs/run", NEW_TEXTS, "output=damaged/predictions/eval.jsonl")
