"""The rows on which a trained model is scored, checked against those that its run knew."""

import dataclasses
from contextlib import suppress

from experiments.core.console import log
from experiments.core.errors import UserError
from experiments.datasets.examples import Split
from experiments.runs import training_rows
from experiments.runs.folder import Run
from experiments.runs.identity import Identity
from experiments.tasks.extras import HasFurtherInputs
from experiments.tasks.protocols import AnyTask


def evaluation_splits(task: AnyTask, *, follows_edits: bool = False) -> dict[str, Split]:
    """With `follows_edits`, an edited training file stands for its holdout by the texts that are not trained
    on.
    """
    found = task.dataset.for_evaluation(is_trained=bool(task.trained))
    if not (run := task.trained):
        return found
    if isinstance(task, HasFurtherInputs):
        with suppress(UserError):  # whatever needs them says what is wrong
            then = Identity.stored(run).files
            for path in (path for path, now in task.further_inputs().items() if then.get(path, now) != now):
                log.warning("%s has changed since the run was trained, so the score may differ.", path)
    return {name: _checked(task, run, split, follows_edits) for name, split in found.items()}


def _checked(task: AnyTask, run: Run, split: Split, follows_edits: bool) -> Split:
    """A held-out part is drawn from the files as they are now, which must be as they were."""
    then = run.config().data
    moved = {
        key
        for key in ("path", "train", "eval", "test")
        if getattr(task.config.data, key) != getattr(then, key)
    }
    if moved & {"path", "train"} or (moved and split.share != "held_out"):
        return split  # other data, on purpose. The score's account counts any overlap with the training data
    stored = Identity.stored(run)
    if task.dataset.fingerprint(dataclasses.replace(split, limit=then.limit)) == stored.data.get(split.name):
        return split
    files = ", ".join(stored.changed_files(task.dataset.file_fingerprints([split])))
    cause = f"{files} has changed since the run was trained" if files else "The data's keys are not the run's"
    if split.share != "held_out":
        log.warning("%s, so the score may differ from the run's own.", cause)
        return split
    whole = dataclasses.replace(split, share="all", limit=None)
    training = training_rows.digests_seen(run, task.dataset.facts(whole)) if follows_edits and files else None
    if training is not None and training.any():
        log.warning("%s. These are the rows whose texts it was not trained on.", cause)
        return dataclasses.replace(split, share="all", without=tuple(training.tolist()))
    raise UserError(
        f"{cause}, so the rows that it held out cannot be found again, "
        "and the score would include training rows.\n"
        "Undo the change, or pass data.eval=FILE. The run's own score is in its result.json."
    )
