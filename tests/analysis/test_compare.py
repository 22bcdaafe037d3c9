import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import experiments
from experiments.analysis import bootstrap, records, tuning
from experiments.commands import composition
from experiments.core.metrics import ExampleStatistics
from experiments.runs.folder import Run
from experiments.runs.identity import comparable_settings
from experiments.runs.tensorboard import hyperparameters

from support import SAMPLES, run_command


def verdicts(gains, trials, seeds=3, examples=400):
    """How often each setting is called worse. Examples vary in difficulty, and seeds in luck."""
    random, worse = np.random.default_rng(0), np.zeros(len(gains))
    for _ in range(trials):
        ease = random.normal(0.8, 1.5, examples)
        settings = [
            [
                ExampleStatistics(
                    "mean",
                    (ease + gain + random.normal(0, 0.08) + random.normal(0, 0.5, examples) > 0)[:, None],
                )
                for _ in range(seeds)
            ]
            for gain in gains + random.normal(0, 0.3, (len(gains), examples))
        ]
        samples = bootstrap.samples(settings)
        best = max(samples, key=lambda sample: sample.scores.mean())
        worse += [
            each is not best and bootstrap.verdict(each, best, len(gains) - 1, False) == "worse"
            for each in samples
        ]
    return worse / trials


@pytest.mark.slow
@pytest.mark.parametrize("settings", [2, 6])
def test_equal_settings_are_called_worse_about_as_rarely_as_stated(settings):
    assert 0.002 < verdicts(np.zeros((settings, 1)), 400).sum() / (settings - 1) < 0.06


@pytest.mark.parametrize(
    "seeds", [(1, 1), (1, 2), (1, 3), (1, 5), (2, 2), (2, 3), (2, 5), (3, 3), (3, 5), (5, 5)]
)
@pytest.mark.parametrize("luck", [0.3, 1, 10])
def test_verdicts_keep_their_level_however_the_seeds_vary_against_the_examples(seeds, luck):
    random = np.random.default_rng(0)
    deviations = random.normal(size=(2, 1000))
    false = 0
    for _ in range(1500):
        drawn = [random.normal(random.normal(), luck, count) for count in seeds]
        one, best = sorted(
            map(bootstrap.Sample, drawn, deviations, [np.inf] * 2), key=lambda each: each.scores.mean()
        )
        false += bootstrap.verdict(one, best, 1, lower_is_better=False) == "worse"
    assert false / 1500 <= 0.07


@pytest.mark.parametrize("rivals, errors", [(1, 1.960), (2, 2.236), (10, 2.800)])
def test_the_interval_widens_with_the_rivals_as_in_sidaks_table(rivals, errors):
    one = bootstrap.Sample(np.zeros(1), np.array([-1.0, 1.0]), np.inf)
    best = bootstrap.Sample(np.zeros(1), np.zeros(2), np.inf)
    assert bootstrap.interval(one, best, rivals) == pytest.approx((-errors, errors), abs=1e-3)


def test_a_large_difference_is_found():
    assert verdicts(np.array([[0.0], [-0.6]]), 100)[1] > 0.9


@pytest.fixture(scope="module")
def outputs(toy, tmp_path_factory):
    """Two rates by three seeds on one evaluation set, an unfinished run, and a run on other data."""
    folder = tmp_path_factory.mktemp("compare")
    common = [
        *toy,
        f"output_dir={folder}",
        "trainer.steps=160",
        "trainer.eval_every=80",
        "trainer.metric=loss",
    ]
    good = "data.eval=" + str(SAMPLES / "tickets/train.csv")
    results = [
        experiments.run(*common, good, "data=sample", f"optimizer.lr={lr}", f"seed={seed}")
        for lr in (1e-6, 7e-3)
        for seed in (1, 2, 3)
    ]
    experiments.run(*common, "trainer.steps=0")
    copy = Run(str(shutil.copytree(results[0].run, folder / "demo/unfinished")))
    copy.update_result(status="interrupted", step=80)
    copy.write("environment.json", copy.read("environment.json") | {"fingerprints": {"code": "abcdef"}})
    return folder


def compare(folder, *flags, **options):
    return run_command(folder, *flags, module="experiments.compare", cwd=folder, **options)


def test_tuning_by_the_loss_chooses_the_lowest(outputs):
    trials = [
        ({"optimizer.lr": record.config["optimizer.lr"]}, record)
        for record in records.read_runs([str(outputs)])
        if record.result["metric"] == "loss"
    ]
    assert tuning.best_of(trials) == {"optimizer.lr": 7e-3}


def test_a_row_names_a_step_only_if_all_of_its_seeds_kept_it(outputs, tmp_path):
    first, second = (
        Run(str(shutil.copytree(each, tmp_path / each.name)))
        for each in sorted(outputs.glob("demo/*lr_0.007*"))[:2]
    )
    for steps in ((160, 160), (80, 160)):
        for run, step in zip((first, second), steps, strict=True):
            accounts = run.result()["accounts"]
            run.update_result(accounts=accounts | {"eval": accounts["eval"] | {"step": step}})
        assert ("the weights of step" in compare(tmp_path).stdout) == (steps == (160, 160))


def test_the_table_shows_what_differs_and_judges_it(outputs):
    done = compare(outputs, "--json", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "tensorflow" not in done.stderr
    ranked, other = sorted(json.loads(done.stdout)["tables"], key=lambda table: -len(table["rows"]))
    assert len(other["rows"]) == 1
    best, worse = ranked["rows"]
    assert (best["settings"], best["verdict"]) == ({"optimizer.lr": 0.007}, "best")
    assert (worse["verdict"], worse["seeds"], worse["notes"][0]) == ("worse", 3, "interrupted at step 80/160")
    assert "abcdef" in worse["notes"][1]
    losses = [Run(each["folder"]).result()["eval"]["loss"] for each in best["runs"]]
    assert (best["mean"], best["std"]) == pytest.approx((np.mean(losses), np.std(losses, ddof=1)))
    assert worse["difference_low"] < worse["mean"] - best["mean"] < worse["difference_high"]


def test_every_format_and_the_plot(outputs):
    assert "different versions of the code" in compare(outputs, "--plot", "plot.png").stdout
    assert (outputs / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert {row["verdict"] for row in csv.DictReader(io.StringIO(compare(outputs, "--csv").stdout))} == {
        "best",
        "worse",
        "",
    }
    assert "| optimizer.lr | loss | seeds |" in compare(outputs, "--markdown").stdout
    assert "no runs" in compare(Path(outputs, "demo/unfinished/model"), status=2).stderr


def test_every_run_has_the_same_hyperparameters_with_the_same_types():
    commands = [
        "",
        "task=nq trainer.steps=5 task.doc_stride=9",
        "task=translate",
        "recipe=imdb_adapter tag=7",
    ]
    configs = [composition.compose(command.split()) for command in commands]
    described = [hyperparameters(comparable_settings(config), config.typed) for config in configs]
    assert len({tuple((key, type(value)) for key, value in each.items()) for each in described}) == 1
    assert described[1]["other"] == "task.doc_stride=9"
