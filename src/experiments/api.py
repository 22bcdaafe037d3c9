"""The Python API, for notebooks and scripts."""

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from experiments.commands import composition, published
from experiments.commands.command import Command
from experiments.core.console import start_logging
from experiments.devices import global_settings
from experiments.inference.predictor import Predictor
from experiments.inference.python_inputs import Input
from experiments.modes import idle_keys, runner
from experiments.modes.result import Result
from experiments.runs.exported import open_run
from experiments.tasks.protocols import Prediction

if TYPE_CHECKING:
    import pandas


def run(*overrides: str, config_dir: str | os.PathLike[str] | None = None) -> Result:
    """Does what `python -m experiments` does with the same overrides, in this process.

    Raises `UserError`, `RunFailed` or `Interrupted` where the command would exit with 2, 1 or 75.
    """
    start_logging()
    with global_settings.preserved():
        return runner.run(composition.compose(overrides, os.fspath(config_dir) if config_dir else None))


class TrainedModel:
    """A run's model, in memory. `load` makes one."""

    def __init__(self, folder: str, overrides: Sequence[str]) -> None:
        with global_settings.preserved():
            config = composition.compose(
                ["mode=predict", *published.overrides_for(folder, overrides), *overrides]
            )
            idle_keys.warn(config)
            self._predictor = Predictor(config)
            self._predictor.engine.load()

    def predict(
        self, inputs: Iterable[Input], *, abstain_below: float | None = None, keep_columns: bool | None = None
    ) -> list[Prediction]:
        """A prediction for each input, in order, with the fields that `mode=predict` writes.

        An input is a text, a pair of texts, a question and the text that may answer it, or a dict of those
        under their columns' names. A pandas Series or DataFrame is taken row by row.
        The two options are those of `mode=predict`, and either adds a `confidence`.
        """
        with global_settings.preserved():
            return self._predictor.predict(inputs, abstain_below, keep_columns)

    def embed(self, texts: Iterable[str], *, as_queries: bool = False) -> np.ndarray:
        """For a search model, a vector for each text. They are taken for passages, unless `as_queries`."""
        with global_settings.preserved():
            return self._predictor.embed(texts, as_queries)


def load(folder: str | os.PathLike[str], *overrides: str) -> TrainedModel:
    """Opens a run, an ONNX export, or a model with a trained head, by its folder or its Hub id.

    Overrides are those of `mode=predict`, such as `checkpoint=last`.
    """
    start_logging()
    return TrainedModel(os.fspath(folder), overrides)


def results(folder: str | os.PathLike[str] = "outputs") -> "pandas.DataFrame":
    """A row for each run under a folder: its folder, status, scores and settings. The newest comes last."""
    return _frame([os.fspath(folder)])


def sweep(*overrides: str, config_dir: str | os.PathLike[str] | None = None) -> "pandas.DataFrame":
    """Does what `python -m experiments -m` does, and returns its runs as `results` would.

    Jobs that fail do not raise: their rows have the status `failed`.
    """
    from experiments.sweeps import dispatch, worker_pool
    from experiments.sweeps.jobs import JobsFailed
    from hydra_plugins import experiments_sweepers

    start_logging()
    experiments_sweepers.register()
    name, arguments = composition.prepare(Command(overrides, sweeping=True))
    with composition.hydra_at_work(os.fspath(config_dir or "")) as hydra, global_settings.preserved():
        try:
            outcomes = hydra.multirun(name, dispatch.run_job, arguments, with_log_configuration=False)
        except JobsFailed as failure:
            outcomes = failure.outcomes
        finally:
            worker_pool.dismiss()
    return _frame([outcome.run for outcome in outcomes if outcome.run and open_run(outcome.run).exists()])


def run_study(
    path: str | os.PathLike[str], *overrides: str, config_dir: str | os.PathLike[str] | None = None
) -> "pandas.DataFrame":
    """Does what `python -m experiments.study` does.

    Each job's row also has its `stage`, `row` and `column`.
    """
    import pandas

    from experiments.studies import running

    start_logging()
    with (
        running.opened(os.fspath(path), overrides, os.fspath(config_dir or "")) as study,
        global_settings.preserved(),
    ):
        study.run()
        return pandas.DataFrame(study.rows())


def _frame(folders: Sequence[str]) -> "pandas.DataFrame":
    import pandas

    from experiments.reports import frames, records

    return pandas.DataFrame(map(frames.row_of, records.read_runs(folders) if folders else []))
