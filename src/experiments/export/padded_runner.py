"""From examples to predictions by way of padded batches, with no files and no `tf.data` in between."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from experiments.core.errors import UserError
from experiments.datasets.examples import Encoded, Skipped, Split, digest_of
from experiments.features import padding, summary
from experiments.features.layout import FIRST_SEGMENT_LENGTH, Feature
from experiments.tasks.evaluation import Decoded
from experiments.tasks.protocols import FittedTask, Outputs

EXAMPLES_AT_A_TIME = 2048


def logits_in(served: Mapping[str, Any]) -> dict[str, Any]:
    """Of what `Model.serve` returns."""
    if "score" in served:
        return {"logits": served["score"][:, None]}
    return {name: value for name, value in served.items() if name.endswith("logits")}


class PaddedRunner:
    def __init__(self, fitted: FittedTask, run: Callable[[Outputs], Outputs]) -> None:
        """`run` gets the arguments of `Model.serve`, and returns the logits."""
        assert fitted.serving and fitted.serving.from_logits
        self._fitted = fitted
        self._from_logits = fitted.serving.from_logits
        self.run = run

    def decode(self, examples: Iterable[Any], split: Split, describes: bool = True) -> Iterator[Decoded]:
        """Every example once, in order. What was skipped or cut is said at the end."""
        featurizer, given = self._fitted.featurizer, iter(examples)
        count, warnings, tokens, skipped = 0, Counter[str](), Counter[str](), Counter[str]()
        while chunk := list(itertools.islice(given, min(featurizer.shard_size, EXAMPLES_AT_A_TIME))):
            usable = [each for each in chunk if not isinstance(each, Skipped)]
            items = [
                *(each for each in chunk if isinstance(each, Skipped)),
                *featurizer.featurize(usable, split),
            ]
            skipped.update(each.reason for each in items if isinstance(each, Skipped))
            encoded = [each for each in items if isinstance(each, Encoded)]
            outputs = iter(self._outputs([feature for each in encoded for feature in each.features]))
            for each in encoded:
                own = list(itertools.islice(outputs, len(each.features)))
                counted = featurizer.layout.loss_terms
                terms = sum(np.count_nonzero(feature[counted]) if counted else 1 for feature in each.features)
                count += 1
                warnings.update(each.warnings)
                tokens.update(each.token_counts)
                prediction = self._fitted.scorer.decode(each.metadata, own)
                yield Decoded(
                    prediction,
                    each.labelled,
                    sum(float(one["loss"]) for one in own),
                    terms,
                    digest_of(each.text),
                )
        if not count:
            raise UserError(f"{split.files[0]}: there is no usable example for {split.name}.")
        if describes:
            summary.describe_streamed(split.name, count, warnings, tokens, skipped)

    def _outputs(self, features: Sequence[Feature]) -> list[Outputs]:
        tokens = [feature["tokens"] for feature in features]
        firsts = [each.get(FIRST_SEGMENT_LENGTH.name, [len(each["tokens"])])[0] for each in features]
        found: dict[int, Outputs] = {}
        for batch, padded in padding.by_length(tokens, firsts):
            logits = self.run(padded)
            for row, index in enumerate(batch):
                own = {name: values[row] for name, values in logits.items()}
                found[index] = self._from_logits(own, features[index])
        return [found[index] for index in range(len(features))]
