"""Model Garden's classifier records: TFRecords of token ids, with a JSON file of metadata."""

from collections.abc import Iterator

from experiments.core import storage
from experiments.core.errors import UserError
from experiments.datasets.examples import Split
from experiments.readers import text, tfrecords
from experiments.tasks.text_labels.examples import TokenExample
from experiments.tasks.text_labels.labels import SCORE, Labels
from experiments.tasks.text_labels.rows import RowNumbers

_SPLIT_WORDS = {"train": ("train",), "eval": ("eval", "dev"), "test": ("test", "predict")}


def native_records(folder: str) -> list[Split]:
    """The splits of a folder that `create_finetuning_data.py` has filled; none for any other."""
    names = [name for name in storage.children(folder) if tfrecords.is_tfrecord(name)]
    found = {
        split: [n for n in names if any(word in n.lower() for word in words)]
        for split, words in _SPLIT_WORDS.items()
    }
    return [
        Split(split, tuple(storage.join(folder, name) for name in own), labelled=split != "test")
        for split, own in found.items()
        if own
    ]


def labels_of_records(path: str) -> Labels:
    """From the metadata beside the records. It stores no names, so classes are called by number."""
    folder = storage.parent(path)
    found = [
        name
        for name in storage.children(folder)
        if "meta_data" in name.lower().replace("metadata", "meta_data")
    ]
    if len(found) != 1:
        raise UserError(
            f"{folder} must hold exactly one input_meta_data file for its records, and holds {len(found)}."
        )
    metadata = text.json_document(storage.join(folder, found[0]))
    if metadata.get("task_type") == "bert_regression":
        return SCORE
    if not isinstance(metadata.get("num_labels"), int) or metadata.get("has_sample_weights"):
        raise UserError(
            f"{storage.join(folder, found[0])}: needs num_labels, and sample weights are not supported."
        )
    return Labels.numbered(*map(str, range(metadata["num_labels"])))


def read(path: str, split: Split, numbers: RowNumbers) -> Iterator[TokenExample]:
    for record in tfrecords.read(path):
        if record.values("is_real_example", [1])[0]:
            # A test record carries the label 0, whatever it is.
            label = None if split.is_test else record.values("label_ids")[0]
            name = record.values("example_id", [next(numbers)])[0]
            yield TokenExample(
                str(name), *record.tokens(), str(label) if isinstance(label, int) else label, record.where
            )
