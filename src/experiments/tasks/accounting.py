"""Makes the account of every score, whichever command computed it."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from experiments.config.schema import DataConfig
from experiments.core import fingerprints, storage
from experiments.datasets.examples import Split
from experiments.runs.account import Account
from experiments.runs.folder import UNLABELLED_DIGESTS
from experiments.runs.result import account_in
from experiments.tasks.evaluation import Evaluation
from experiments.tasks.protocols import SAMPLES, AnyTask, Prediction, Scorer


def source_of(split: Split, data: DataConfig) -> str:
    """By the files' names alone, since an account gets published."""
    name = storage.name(split.files[0]) + (f" and {len(split.files) - 1} more" if split.files[1:] else "")
    if split.files[0].startswith(str(SAMPLES)):
        name = f"the built-in sample's {name}"
    if split.view:
        name = f"{name} as {split.view}"
    if split.share != "held_out":
        return f"{name}, less its training texts" if split.without else name
    how = f"held out as fold {data.fold} of {data.folds}" if data.folds else "held out"
    columns = " and ".join(filter(None, (data.group, data.time)))
    return f"{name}, {how} by {columns}" if columns else f"{name}, {how}"


def count_trained_on(digests: np.ndarray, training: np.ndarray | None) -> int | None:
    is_known = training is not None and digests.any()
    return int((np.isin(digests, training) & (digests != 0)).sum()) if is_known else None  # type: ignore[arg-type]


def account_of(
    evaluation: Evaluation,
    scorer: Scorer[Prediction],
    source: str,
    step: int | None,
    training: np.ndarray | None,
    chosen: Sequence[str] = (),
) -> Account:
    """`training` has the digests of the texts that the weights were trained on."""
    rows = fingerprints.of_bytes(np.sort(evaluation.digests).tobytes())
    trained_on = count_trained_on(evaluation.digests, training)
    scope = scorer.scope(evaluation.labelled)
    account = Account(source, len(evaluation.labelled), rows, step, trained_on, tuple(chosen), scope=scope)
    return dataclasses.replace(account, other_caveats=scorer.caveats(evaluation.labelled))


def account_after_training(
    task: AnyTask, split: Split, evaluation: Evaluation, scorer: Scorer[Prediction]
) -> Account:
    """What the run chose on its validation set still counts when those rows are scored again."""
    data = task.config.data
    if not (run := task.trained):
        return account_of(evaluation, scorer, source_of(split, data), None, None)
    step = run.step_of(task.config.checkpoint)
    account = account_of(evaluation, scorer, source_of(split, data), step, run.training_digests())
    if seen := count_trained_on(evaluation.digests, run.training_digests(UNLABELLED_DIGESTS)):
        caveat = (
            f"{seen:,} of these texts were in data.unlabelled, so the model has seen them without labels."
        )
        others = {**account.other_caveats, f"{seen:,} rows were in data.unlabelled": caveat}
        account = dataclasses.replace(account, other_caveats=others)
    own = account_in(run.result(), "eval")
    then = run.config().data
    is_own_file = split.name == "eval" and (data.eval, data.path, data.train) == (
        then.eval,
        then.path,
        then.train,
    )
    is_validation = own and (is_own_file or (own.rows == account.rows and evaluation.digests.any()))
    return dataclasses.replace(account, chosen=own.chosen) if own and is_validation else account
