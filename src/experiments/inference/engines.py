"""What turns a split into predictions: a model under TensorFlow, or an ONNX export without it."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from experiments.core.console import Progress
from experiments.datasets.examples import Split
from experiments.export.onnx_runner import INPUTS, OnnxRunner
from experiments.export.padded_runner import PaddedRunner, logits_in
from experiments.features import summary
from experiments.modes import setup
from experiments.runs.exported import ExportedRun
from experiments.tasks import datasets
from experiments.tasks.evaluation import Decoded
from experiments.tasks.protocols import AnyTask, FittedTask

if TYPE_CHECKING:
    from experiments.devices.cluster import Cluster
    from experiments.training.learner import Learner

GIVEN = Split("test", ("inputs",))


class Engine(Protocol):
    """Making one reads the data, as far as that can reveal a mistake. The model is loaded later."""

    def load(self) -> None: ...

    def has_gold(self, name: str) -> bool: ...

    def decode(self, name: str, title: str) -> Iterator[Decoded]:
        """One of its splits."""

    def decode_given(self, examples: Sequence[Any]) -> list[Decoded]:
        """Unlabelled examples that come from no file."""

    def decode_promptly(self, examples: Sequence[Any]) -> list[Decoded]:
        """The same for a few, with the least delay and nothing logged."""

    @property
    def is_chief(self) -> bool: ...


def make_engine(
    task: AnyTask, fitted: FittedTask, found: Mapping[str, Split], cluster: "Cluster | None"
) -> Engine:
    if isinstance(task.trained, ExportedRun):
        return OnnxEngine(task, fitted, found)
    return TensorFlowEngine(task, fitted, found, cluster)


class TensorFlowEngine:
    def __init__(
        self, task: AnyTask, fitted: FittedTask, found: Mapping[str, Split], cluster: "Cluster | None"
    ) -> None:
        self._config, self._fitted, self._cluster = task.config, fitted, cluster
        self._prepared = setup.prepare(task, fitted, found)

    @cached_property
    def _learner(self) -> "Learner":
        return setup.trained_learner(self._config, self._fitted, self._cluster)

    def load(self) -> None:
        self._learner.cluster.activate()

    def has_gold(self, name: str) -> bool:
        return bool(self._prepared[name].labelled)

    def decode(self, name: str, title: str) -> Iterator[Decoded]:
        return self._learner.evaluator.decode(self._prepared[name], title)

    def decode_given(self, examples: Sequence[Any]) -> list[Decoded]:
        self.load()
        with datasets.features_of(self._fitted.featurizer, examples, self._config) as features:
            summary.warn_of_gaps("inputs", features)
            return list(self._learner.evaluator.decode(features, "Predicting"))

    def decode_promptly(self, examples: Sequence[Any]) -> list[Decoded]:
        serving = self._fitted.serving
        cluster = self._learner.cluster
        if not (serving and serving.from_logits) or cluster.replicas > 1 or cluster.static:
            return self.decode_given(examples)
        return list(self._padded_runner.decode(examples, GIVEN, describes=False))

    @cached_property
    def _padded_runner(self) -> PaddedRunner:
        from experiments.core.backend import tf

        specs = {name: tf.TensorSpec([None, None], tf.int32) for name in INPUTS.values()}
        serve = tf.function(self._learner.model.serve, autograph=False).get_concrete_function(**specs)
        return PaddedRunner(
            self._fitted,
            lambda padded: logits_in({name: each.numpy() for name, each in serve(**padded).items()}),
        )

    @property
    def is_chief(self) -> bool:
        return self._learner.cluster.is_chief


class OnnxEngine:
    is_chief = True

    def __init__(self, task: AnyTask, fitted: FittedTask, found: Mapping[str, Split]) -> None:
        assert task.trained
        self._reader, self._found, self._runner = task.reader, found, OnnxRunner(task.trained.path, fitted)

    def load(self) -> None:
        """That takes so little time that it is done at once."""

    def has_gold(self, name: str) -> bool:
        return self._found[name].labelled

    def decode(self, name: str, title: str) -> Iterator[Decoded]:
        split = self._found[name]
        with Progress(title, "examples") as progress:
            for decoded in self._runner.decode(datasets.examples(self._reader, split), split):
                yield decoded
                progress.advance(1)

    def decode_given(self, examples: Sequence[Any]) -> list[Decoded]:
        return list(self._runner.decode(examples, GIVEN))

    def decode_promptly(self, examples: Sequence[Any]) -> list[Decoded]:
        return list(self._runner.decode(examples, GIVEN, describes=False))
