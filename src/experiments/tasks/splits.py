"""Which of the user's files a command uses, and for what."""

import dataclasses
from collections.abc import Sequence

from experiments.core import fingerprints, storage
from experiments.core.console import log
from experiments.core.errors import UserError
from experiments.datasets.examples import Split
from experiments.tasks import datasets
from experiments.tasks.protocols import SAMPLES, AnyReader

SUBSET = "subset"  # the split that `trainer.eval_limit` makes
MIN_CLASSES = 10  # `data.min_holdout` asks as many rows of two classes, or of scores, as of so many classes
ENOUGH_HELD_OUT = 500  # rows, however many classes there are


def _given(reader: AnyReader, name: str, labelled: bool) -> Split | None:
    patterns = getattr(reader.config.data, name)
    if not patterns:
        return None
    files = []
    for pattern in patterns:
        if not (found := storage.matching(pattern)):
            raise UserError(f"data.{name}: there is no file {pattern}.")
        files += found
    return Split(name, reader.with_label_files(files) if labelled else tuple(files))


def _available(reader: AnyReader, names: Sequence[str], labelled: bool = True) -> dict[str, Split]:
    """Splits given one by one replace those of the native layout. Only `names` are looked for."""
    data = reader.config.data
    given = {name: split for name in names if (split := _given(reader, name, labelled))}
    native: list[Split] = []
    if len(given) < len(names):
        if data.sample:
            native = reader.native(str(SAMPLES / reader.sample))
        elif data.path:
            if not storage.exists(data.path):
                raise UserError(f"data.path: there is no folder or archive {data.path}.")
            native = reader.native(data.path)
        elif not (data.train or reader.learns_without_rows or (given and "train" not in names)):
            native = reader.download(with_train="train" in names)
    wanted = set(names) - given.keys()
    found = {split.name: split for split in native if split.name.split("_")[0] in wanted} | given
    if data.sample and "train" in given and "eval" in found.keys() - given.keys() and not data.folds:
        log.warning(
            "data=sample scores your model on the built-in sample's validation rows, and not on yours. "
            "Leave it out to hold out some of your own, or pass data.eval=FILE."
        )
    if data.folds and "eval" in names:  # the fold takes the place of any other validation set
        found = {name: split for name, split in found.items() if not name.startswith("eval")}
    if "train" in found and "eval" in names and "eval" not in found and _holds_out(reader, found["train"]):
        found["eval"] = dataclasses.replace(found["train"], name="eval", share="held_out")
        found["train"] = dataclasses.replace(found["train"], share="kept")
    in_order = sorted(found.values(), key=lambda split: (not split.is_train, split.name))
    return {
        split.name: dataclasses.replace(
            split,
            limit=min(filter(None, [data.limit, split.is_train and data.train_limit]), default=None),
            stamps=tuple(map(fingerprints.of_stamp, split.files)),
        )
        for split in in_order
    }


def _holds_out(reader: AnyReader, train: Split) -> bool:
    data = reader.config.data
    if data.folds or not (data.holdout and data.min_holdout):
        return bool(data.folds or data.holdout)
    strata = datasets.strata(reader, train)
    classes = max(MIN_CLASSES, len(set(map(reader.same_stratum, set(strata)))))
    return len(strata) * data.holdout >= min(data.min_holdout * classes, ENOUGH_HELD_OUT)


def for_training(reader: AnyReader) -> dict[str, Split]:
    trains = reader.config.trainer.trains or reader.learns_without_steps
    found = {} if trains else _available(reader, ["eval", "test"])
    if "eval" not in found:
        found = _available(reader, ["train", "eval", "test"])
    if "train" not in found and reader.learns_without_rows:
        found = {"train": Split("train", ()), **found}
    if trains and "train" not in found:
        raise UserError("There is no training data. Pass data.train=FILE, or a data.path that holds some.")
    if (test := found.get("test")) and test.labelled and reader.lacks_labels(test, found.get("train")):
        log.warning("test is unlabelled: every label in %s is -1. mode=predict answers it.", test.files[0])
        del found["test"]
    return {name: split for name, split in found.items() if split.labelled}


def for_evaluation(reader: AnyReader, *, is_trained: bool) -> dict[str, Split]:
    """The validation sets. A test set stands in if it was named, or if there is no other."""
    held_out = ["train", "eval"]
    if reader.config.split == "test":
        choices = [["test"], held_out]
    elif is_trained:  # what the run itself was evaluated on comes before the test set
        choices = [["eval"], held_out, ["test"]]
    else:
        choices = [["eval"], ["test"], held_out]
    for names in choices:
        found = {name: split for name, split in _available(reader, names).items() if split.labelled}
        if found := {name: split for name, split in found.items() if not split.is_train}:
            return found
    raise UserError("There is nothing labelled to evaluate on. Pass data.eval=FILE.")


def unlabelled(reader: AnyReader) -> Split | None:
    """It is read as a test set is, so that no row is dropped for lacking a label."""
    if not (given := _given(reader, "unlabelled", labelled=False)):
        return None
    if not reader.takes_unlabelled:
        raise UserError("data.unlabelled is for task=classify.")
    return Split("test", given.files, labelled=False, stamps=tuple(map(fingerprints.of_stamp, given.files)))


def for_prediction(reader: AnyReader) -> dict[str, Split]:
    if not (found := _available(reader, ["test"], labelled=False)):
        raise UserError("There is nothing to predict. Pass data.test=FILE.")
    return {name: dataclasses.replace(split, labelled=False) for name, split in found.items()}
