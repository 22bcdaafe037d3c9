"""Runs a model on padded batches, with no files and no `tf.data` in between."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from experiments.core.errors import UserError
from experiments.datasets.examples import Facts, Keyed, Skipped, Split
from experiments.features import padding
from experiments.features.encoded import Encoded
from experiments.features.featurizer import encoded_rows, shard_size_of
from experiments.features.layout import FIRST_SEGMENT_LENGTH, Feature
from experiments.features.tally import Tally
from experiments.inference.evaluation import Output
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

    def outputs(
        self,
        rows: Iterable[Keyed[Any] | Skipped],
        split: Split,
        describe: Callable[[Any], Facts],
        quietly: bool = False,
    ) -> Iterator[Output]:
        """One for each row, in order. Unless `quietly`, what was skipped or cut is said at the end."""
        featurizer, remaining = self._fitted.featurizer, iter(rows)
        tally = Tally()
        while chunk := list(itertools.islice(remaining, min(shard_size_of(featurizer), EXAMPLES_AT_A_TIME))):
            pairs = list(encoded_rows(featurizer, chunk, split))
            features = [
                feature for _, item in pairs if isinstance(item, Encoded) for feature in item.features
            ]
            outputs = map(self._from_logits, self.logits(features), features)
            for row, item in pairs:
                tally.add(item)
                if isinstance(item, Skipped):
                    yield from [Output(row.key, 0, False, {"skipped": item.reason}, [], 0)] if row else []
                elif row:
                    results = list(itertools.islice(outputs, len(item.features)))
                    terms = sum(map(featurizer.layout.loss_terms_of, item.features))
                    yield Output(
                        row.key, describe(row.example).digest, item.labelled, item.metadata, results, terms
                    )
        if split.files and not tally.lengths:
            raise UserError(f"{split.files[0]}: there is no usable example for {split.name}.")
        if split.files:
            tally.describe(split.name)
        elif not quietly:
            tally.warn("inputs")

    def logits(self, features: Sequence[Feature]) -> list[Outputs]:
        """For each feature. Those of its tokens go on into its batch's padding."""
        tokens = [feature["tokens"] for feature in features]
        firsts = [row.get(FIRST_SEGMENT_LENGTH.name, [len(row["tokens"])])[0] for row in features]
        by_index: dict[int, Outputs] = {}
        for batch, padded in padding.by_length(tokens, firsts):
            logits = self.run(padded)
            for row, index in enumerate(batch):
                by_index[index] = {name: values[row] for name, values in logits.items()}
        return [by_index[index] for index in range(len(features))]
