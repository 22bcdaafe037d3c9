"""Being replaced by `Dataset`."""

from experiments.datasets.dataset import Dataset


def fingerprint(reader, split):
    return Dataset(reader).fingerprint(split)


def partition(reader, split):
    return Dataset(reader).partition(split)


def file_fingerprints(reader, splits):
    return Dataset(reader).file_fingerprints(splits)


def usable_examples(reader, split):
    return Dataset(reader).examples(split)
