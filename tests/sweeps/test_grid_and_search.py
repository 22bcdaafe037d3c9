"""Grids and searches from Python. They share one worker, so TensorFlow starts up only once."""

import io
import os
import shutil
from contextlib import redirect_stdout
from typing import NamedTuple

import pandas
import pytest
from hydra._internal.config_loader_impl import ConfigLoaderImpl

import experiments
from experiments.runs.folder import Run
from experiments.sweeps import worker_pool

from support import ROOT, largest_gap, last_weights, scalars

pytestmark = pytest.mark.slow
SHORT = ["trainer.steps=6", "trainer.eval_every=3"]
GRID = [*SHORT, "optimizer.lr=1e-4,1e-2", "seed=1,2"]
SEARCH = [*SHORT, "hydra/sweeper=optuna", "optimizer.lr=tag(log,interval(1e-4,1e-1))"]
SGD = "def sgd(settings, schedule):\n    import tf_keras\n    return tf_keras.optimizers.legacy.SGD(schedule)"


class Swept(NamedTuple):
    frame: pandas.DataFrame
    printed: str
    compositions: int


@pytest.fixture(scope="module")
def swept(toy, tmp_path_factory):
    folder = shutil.copytree(ROOT / "examples/capitals", tmp_path_factory.mktemp("sweeps") / "capitals")
    (folder / "conf/optimizer").mkdir()
    (folder / "conf/optimizer/sgd.yaml").write_text("defaults: [adamw, _self_]\n_target_: sweep_sgd.sgd")
    (folder / "sweep_sgd.py").write_text(SGD)
    compose, calls = ConfigLoaderImpl.load_sweep_config, []

    def sweep(output_dir, *overrides, **options):
        calls.clear()
        with redirect_stdout(io.StringIO()) as printed:
            frame = experiments.sweep(*toy, f"output_dir={output_dir}", *overrides, **options)
        return Swept(frame, printed.getvalue(), len(calls))

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.syspath_prepend(folder)
        patch.setattr(worker_pool, "dismiss", lambda: None)
        patch.setattr(
            ConfigLoaderImpl, "load_sweep_config", lambda *given: calls.append(0) or compose(*given)
        )
        sweeps = {
            "grid plan": sweep("grid", *GRID, "hydra.sweeper.plan=true"),
            "grid": sweep("grid", *GRID),
            "search": sweep("search", *SEARCH, "hydra.sweeper.n_trials=2"),
            "search plan": sweep("search", *SEARCH, "hydra.sweeper.n_trials=3", "hydra.sweeper.plan=true"),
            "longer search": sweep("search", *SEARCH, "hydra.sweeper.n_trials=3"),
            "user's parts": sweep(
                "own",
                *SHORT,
                "task=capitals",
                "data.train=lines.txt",
                "optimizer=sgd,adam",
                config_dir="conf",
            ),
            "failure": sweep("failure", *SHORT, "optimizer.lr=1e-3,1e30"),  # last, since it ends the worker
        }
    worker_pool.dismiss()
    return sweeps


def test_a_grid_ends_with_the_comparison_of_its_runs(swept):
    frame, printed, _ = swept["grid"]
    assert sorted(zip(frame["optimizer.lr"], frame.seed, strict=True)) == [
        (1e-4, 1),
        (1e-4, 2),
        (1e-2, 1),
        (1e-2, 2),
    ]
    for rate, runs in frame.groupby("optimizer.lr"):
        scores = pandas.Series([Run(folder).result()["eval"]["accuracy"] for folder in runs.folder])
        [line] = [line for line in printed.splitlines() if line.startswith(f"{rate} ")]
        assert f"{scores.mean():.4f} ± {scores.std():.4f}" in line
        assert ("best" in line.split()) == (scores.mean() == frame.groupby("optimizer.lr").score.mean().max())


def test_each_job_has_its_own_curves_and_settings_in_tensorboard(swept):
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
    from tensorboard.plugins.hparams import metadata

    for job in swept["grid"].frame.to_dict("records"):
        described = EventAccumulator(job["folder"]).Reload().PluginTagToContent("hparams")
        used = metadata.parse_session_start_info_plugin_data(
            described[metadata.SESSION_START_INFO_TAG]
        ).hparams
        assert (used["optimizer.lr"].number_value, used["seed"].number_value) == (
            job["optimizer.lr"],
            job["seed"],
        )
        steps, scores = zip(*scalars(job["folder"])["eval/accuracy"], strict=True)
        assert steps == (3, 6)
        assert max(scores) == pytest.approx(job["score"])


def test_the_last_job_of_a_worker_is_as_it_is_alone(swept, run):
    alone = run("optimizer.lr=1e-2 seed=2", *SHORT)
    assert largest_gap(last_weights(Run(swept["grid"].frame.folder.iloc[-1])), last_weights(alone)) == 0


def test_jobs_that_differ_in_plain_values_share_one_composition(swept):
    assert (swept["grid"].compositions, swept["search"].compositions) == (1, 1)
    assert swept["user's parts"].compositions == 2


def test_a_plan_counts_what_is_left_and_trains_nothing(swept):
    assert "4 jobs, of which 0 are done. The others have 24 steps left" in swept["grid plan"].printed
    assert "3 jobs, of which 2 are done. The others have 6 steps left" in swept["search plan"].printed
    assert swept["grid plan"].frame.empty


def test_a_search_goes_on_and_names_its_best_trial(swept):
    frame, printed, _ = swept["longer search"]
    assert list(frame.folder[:2]) == list(swept["search"].frame.folder)
    assert len(os.listdir(os.path.dirname(frame.folder[0]))) == frame["optimizer.lr"].nunique() == 3
    best = frame.loc[frame.score.idxmax()]
    assert f"Best trial, with accuracy {best.score:.4f}" in printed
    assert printed.endswith(f" optimizer.lr={best['optimizer.lr']}\n")


def test_a_users_task_and_optimizer_are_swept(swept):
    frame = swept["user's parts"].frame
    assert list(zip(frame.task, frame.optimizer, frame.status, strict=True)) == [
        ("capitals", "sgd", "finished"),
        ("capitals", "adam", "finished"),
    ]
    assert largest_gap(*(last_weights(Run(folder)) for folder in frame.folder)) > 0


def test_a_failed_job_is_a_row_and_no_error(swept):
    frame = swept["failure"].frame
    assert dict(zip(frame["optimizer.lr"], frame.status, strict=True)) == {1e-3: "finished", 1e30: "failed"}
