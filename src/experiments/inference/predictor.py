"""A trained model in memory, which answers inputs that come from no file."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from experiments.config.schema import Config
from experiments.inference import python_inputs
from experiments.inference.engines import make_engine
from experiments.inference.prediction_options import PredictionOptions, kept_names
from experiments.inference.python_inputs import Input
from experiments.modes import setup
from experiments.tasks.evaluation import Decoded
from experiments.tasks.protocols import Prediction


class Predictor:
    def __init__(self, config: Config) -> None:
        cluster = setup.connect_if_it_can_fail(config)
        task = setup.task_of_run(config)
        self.config = config
        self.reader = task.reader
        self.fitted = task.load(task.trained)
        self.engine = make_engine(task, self.fitted, {}, cluster)
        self.engine.load()

    def predict(
        self,
        inputs: Iterable[Input],
        options: PredictionOptions,
        decode: Callable[[Sequence[Any]], list[Decoded]],
    ) -> list[Prediction]:
        reader = self.reader
        id_column = getattr(reader.settings, "id", None) or "id"
        given = python_inputs.read(inputs, reader.text_columns, id_column, reader.joined_columns)
        if not given:
            return []
        decoded = decode(
            [reader.from_row(index, each.texts, each.columns) for index, each in enumerate(given)]
        )
        header = dict.fromkeys(name for each in given for name in each.columns)
        names = kept_names(header, id_column, options.scorer) if options.keep_columns else {}
        return [
            options.applied(
                own.prediction | ({} if each.id is None else {"id": each.id}), each.columns, names
            )
            for own, each in zip(decoded, given, strict=True)
        ]
