"""Damage to any stored file ends in the right answer, or in a message that names the file and the remedy."""

import json
import random
import re
import shutil
from pathlib import Path

import pytest

import experiments
from experiments import UserError
from experiments.comparison.ranking import Ranking
from experiments.comparison.rendering import render
from experiments.reports.records import read_runs
from experiments.runs.folder import Run

from support import SAMPLES, largest_gap

pytestmark = pytest.mark.slow
REMEDY = re.compile("Repeat the command|fresh=true|Delete|Remove")
# Tracing takes most of a toy's time.
QUICK = "trainer.eager=true trainer.batch_size=64 optimizer.lr=0.01"


def damages(content, chance):
    place = chance.randrange(len(content))
    digits = [match.start() for match in re.finditer(rb"[1-8]", content)]
    if digits and content.isascii():  # in text, the change that is hardest to notice
        place = chance.choice(digits)
    yield "emptied", b""
    yield "cut", content[: chance.randrange(len(content))]
    yield "changed", content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


def each_damaged(root, backup, pattern):
    """Yields each file after damaging it in each way, with the rest of `root` as in `backup`."""
    chance = random.Random(0)
    for original in sorted(path for path in backup.glob(pattern) if path.is_file() and path.stat().st_size):
        for how, content in damages(original.read_bytes(), chance):
            shutil.rmtree(root)
            shutil.copytree(backup, root)
            (root / original.relative_to(backup)).write_bytes(content)
            yield root / original.relative_to(backup), how


def check(command, expected, file, how, capfd):
    capfd.readouterr()
    try:
        answer, message = command(), capfd.readouterr().err
    except UserError as error:
        answer, message = None, str(error)
    assert answer == expected or (str(file) in message and REMEDY.search(message)), (file, how, message)


@pytest.mark.heavy
def test_every_file_of_a_run(toy, tmp_path, capfd):
    outputs, settings = (
        tmp_path / "outputs",
        f"tuning=frozen trainer.steps=2 trainer.eval_every=1 {QUICK} data.limit=8",
    )

    def train(*more):
        return experiments.run(*toy, *settings.split(), f"output_dir={outputs}", *more)

    folder, _ = train().run, train("optimizer.lr=0.5")
    commands = [
        lambda: train().eval,
        lambda: experiments.load(folder, "trainer.eager=true").predict(["I want a refund"]),
        lambda: render(Ranking(read_runs([str(outputs)])), "csv"),
    ]
    expected, backup = [command() for command in commands], shutil.copytree(outputs, tmp_path / "backup")
    seen = set()
    for file, how in each_damaged(outputs, backup, f"demo/{Path(folder).name}/**/*"):
        # Training repairs, so it is last.
        for command, answer in reversed(list(zip(commands, expected, strict=True))):
            check(command, answer, file, how, capfd)
        seen.add(file.name)
    assert seen >= {
        "result.json",
        "config.yaml",
        "tokenizer.json",
        "frozen.safetensors",
        "state.json",
        "eval.npz",
    }


@pytest.mark.heavy
def test_every_file_of_the_cache_is_made_again(toy, tmp_path, capfd):
    cache, data = tmp_path / "cache", tmp_path / "data"
    data.mkdir()
    shutil.copy(SAMPLES / "tickets/eval.csv", data / "train.csv")
    archive = shutil.make_archive(data, "zip", data)
    settings = [*toy, "mode=prepare", "task=classify", f"data.path={archive}", f"cache_dir={cache}"]

    def prepared():
        folders = [Path(each["folder"]) for each in experiments.run(*settings).details.values()]
        return {path: path.read_bytes() for folder in folders for path in folder.glob("0*.[tj]*")}, [
            json.loads((folder / "done").read_text().partition("\n")[2]) for folder in folders
        ]

    expected, backup = prepared(), shutil.copytree(cache, tmp_path / "backup")
    seen = set()
    for file, how in each_damaged(cache, backup, "**/*"):
        assert prepared() == expected, (file, how)
        seen.add(file.suffix)
    assert seen >= {".tfrecord", ".jsonl", ".npz", ".summary", ".csv", ""}


def test_an_empty_result_is_written_again_without_training(run, capfd):
    first = run(f"trainer.steps=2 {QUICK}")
    Path(first.run, "result.json").write_text("")
    capfd.readouterr()
    again = run(f"trainer.steps=2 {QUICK}")
    assert "Training" not in capfd.readouterr().err
    assert {**again.details, "peak_memory_bytes": 0} == {**first.details, "peak_memory_bytes": 0}


@pytest.mark.parametrize("name", ["weights.safetensors", "state.json"])
@pytest.mark.heavy
def test_with_the_best_checkpoint_damaged_a_run_goes_on_from_the_sound_one(run, capfd, name):
    rising = "trainer.eval_every=1 trainer.metric=loss trainer.keep_checkpoints=1 optimizer.lr=0.9"
    first = run(f"{QUICK} {rising} schedule=constant schedule.warmup_steps=40 trainer.steps=12")
    stored, best = Run(first.run), first.details["best_step"]
    assert stored.checkpoints.steps() == [best, 12]
    newest = stored.weights("last")
    Path(stored.checkpoints.path(best, name)).write_bytes(b"damaged")
    with pytest.raises(UserError, match=r"Choose another step with checkpoint=, of \[12\]"):
        experiments.load(first.run)
    extended = experiments.run(f"run={first.run}", "trainer.steps=13", "trainer.keep_checkpoints=2")
    assert "The run goes on from step 12" in capfd.readouterr().err
    assert extended.details["best_step"] in (12, 13)
    assert largest_gap(stored.weights(12), newest) == 0
    assert Path(first.run, f"checkpoints/damaged-{best:08}-1/optimizer.safetensors").exists()
    assert experiments.run("mode=eval", f"run={first.run}").eval == pytest.approx(extended.eval)
