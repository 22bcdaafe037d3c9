"""Has the task decode and score a model's outputs, example by example."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from experiments.config.schema import TrainerConfig
from experiments.core.backend import Variable
from experiments.core.errors import RunFailed
from experiments.devices.cluster import Cluster
from experiments.features.features import Features
from experiments.tasks.evaluation import Decoded, Evaluation
from experiments.tasks.protocols import Model, Prediction, Scorer
from experiments.training.inference import Inference


class Evaluator:
    """Its methods call `may_stop` between batches, which raises to abandon the work."""

    def __init__(
        self,
        model: Model,
        scorer: Scorer[Prediction],
        cluster: Cluster,
        trainer: TrainerConfig,
        kernels: Sequence[Variable] = (),
    ) -> None:
        self._scorer, self._outputs = scorer, Inference(model.outputs, cluster, trainer, kernels)

    def decode(
        self, features: Features, title: str, may_stop: Callable[[], None] = lambda: None
    ) -> Iterator[Decoded]:
        """Every example once, in order, without holding on to any."""
        outputs, examples, used = self._outputs(features, title, may_stop), 0, 0
        for count, is_labelled, metadata in features.metadata():
            if len(own := list(itertools.islice(outputs, count))) < count:
                break
            loss = sum(float(each["loss"]) for each in own)
            terms = features.loss_terms[used : used + count]
            yield Decoded(
                self._scorer.decode(metadata, own),
                is_labelled,
                loss,
                int(terms.sum()),
                int(features.digests[examples]),
            )
            examples, used = examples + 1, used + count
        if (examples, used) != (features.examples, len(features)):
            raise RunFailed(
                f"Only {examples:,} of {features.examples:,} examples got an answer. "
                f"Delete {features.folder}, and run the command again."
            )

    def evaluate(
        self, features: Features, title: str, may_stop: Callable[[], None] = lambda: None
    ) -> Evaluation:
        return Evaluation.of(self.decode(features, title, may_stop), self._scorer)
