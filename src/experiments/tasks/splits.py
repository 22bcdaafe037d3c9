"""Being replaced by `Dataset`."""

from experiments.datasets.dataset import Dataset


def for_training(reader):
    return Dataset(reader).for_training()


def for_evaluation(reader, *, is_trained):
    return Dataset(reader).for_evaluation(is_trained=is_trained)


def unlabelled(reader):
    return Dataset(reader).unlabelled()


def for_prediction(reader):
    return Dataset(reader).for_prediction()
