"""What runs a model over rows: TensorFlow, or for an ONNX export its own runtime."""

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from experiments.config.schema import Config
from experiments.core.console import Progress
from experiments.core.errors import UserError
from experiments.datasets.examples import GIVEN, Facts, Keyed, Split
from experiments.devices import preflight, tpu
from experiments.features import cache
from experiments.features.features import Features
from experiments.inference.evaluation import Output
from experiments.inference.onnx_runner import INPUTS, OnnxRunner
from experiments.inference.padded_runner import PaddedRunner, logits_in
from experiments.tasks.protocols import AnyTask, FittedTask

if TYPE_CHECKING:
    from experiments.devices.cluster import Cluster
    from experiments.inference.built_model import BuiltModel


class Engine(Protocol):
    """The model is loaded as late as possible, so that a mistake in the data is reported first."""

    def load(self) -> None: ...

    def has_gold(self, split: Split) -> bool: ...

    def outputs(self, split: Split, title: str) -> Iterator[Output]:
        """One for each of the split's rows, in order."""

    def outputs_for(self, examples: Sequence[Any], promptly: bool) -> list[Output]:
        """The same for examples that come from no file. `promptly` suits a few, and logs nothing."""

    @property
    def is_chief(self) -> bool: ...


def connect_if_it_can_fail(config: Config) -> "Cluster | None":
    """Missing devices are reported before any download. Otherwise TensorFlow can wait."""
    preflight.check(config)
    if tpu.is_wanted(config.strategy) or config.strategy.name == "gpu" or config.strategy.num_gpus:
        from experiments.devices.cluster import connect

        return connect(config)
    return None


class TensorFlowEngine:
    def __init__(self, task: AnyTask, fitted: FittedTask, cluster: "Cluster | None") -> None:
        self._task, self._fitted, self._cluster = task, fitted, cluster
        self._prepared: dict[Split, Features] = {}

    @cached_property
    def built(self) -> "BuiltModel":
        from experiments.devices.cluster import connect
        from experiments.inference.built_model import BuiltModel
        from experiments.inference.faults import explained_faults

        config = self._task.config
        with explained_faults(config):
            built = BuiltModel(config, self._fitted, self._cluster or connect(config))
        if built.parameters.has_new_head:
            raise UserError(
                f"{self._fitted.model.source} has no trained head for this task, "
                "so its answers would be random.\n"
                "Pass run=FOLDER, or a fine-tuned model.source. trainer.epochs=0 evaluates it all the same."
            )
        return built

    def load(self) -> None:
        self.built.cluster.activate()

    def _features(self, split: Split) -> Features:
        if split not in self._prepared:
            name = split.name + "_raw" * bool(split.view)
            prepared = cache.prepare(self._task.dataset, self._fitted.featurizer, {name: split})
            prepared[name].tally.describe(name, len(prepared[name]))
            self._prepared[split] = prepared[name]
        return self._prepared[split]

    def has_gold(self, split: Split) -> bool:
        return bool(self._features(split).tally.labelled)

    def outputs(self, split: Split, title: str) -> Iterator[Output]:
        features = self._features(split)
        return self.built.outputs(features, title)

    def outputs_for(self, examples: Sequence[Any], promptly: bool) -> list[Output]:
        serving, cluster = self._fitted.serving, self.built.cluster
        if promptly and serving and serving.from_logits and cluster.replicas == 1 and not cluster.static:
            return _of_given(self.padded_runner, examples, promptly)
        self.load()
        with cache.features_of(self._fitted.featurizer, examples, self._task.config) as features:
            features.tally.warn("inputs")
            return list(self.built.outputs(features, "Predicting"))

    @cached_property
    def padded_runner(self) -> PaddedRunner:
        from experiments.core.backend import tf

        specs = {name: tf.TensorSpec([None, None], tf.int32) for name in INPUTS.values()}
        serve = tf.function(self.built.serve, autograph=False).get_concrete_function(**specs)
        return PaddedRunner(
            self._fitted,
            lambda padded: logits_in({name: tensor.numpy() for name, tensor in serve(**padded).items()}),
        )

    @property
    def is_chief(self) -> bool:
        return self.built.cluster.is_chief


class OnnxEngine:
    is_chief = True

    def __init__(self, task: AnyTask, fitted: FittedTask, folder: str) -> None:
        self._dataset, self._runner = task.dataset, OnnxRunner(folder, fitted)

    def load(self) -> None:
        """Does nothing: the constructor opens the ONNX session."""

    def has_gold(self, split: Split) -> bool:
        return split.labelled

    def outputs(self, split: Split, title: str) -> Iterator[Output]:
        dataset = self._dataset
        with Progress(title, "examples") as progress:
            for output in self._runner.outputs(dataset.rows(split), split, dataset.reader.describe):
                yield output
                progress.advance(1)

    def outputs_for(self, examples: Sequence[Any], promptly: bool) -> list[Output]:
        return _of_given(self._runner, examples, promptly)


def _of_given(runner: PaddedRunner, examples: Sequence[Any], quietly: bool) -> list[Output]:
    return list(
        runner.outputs(itertools.starmap(Keyed, enumerate(examples)), GIVEN, lambda _: Facts(), quietly)
    )
