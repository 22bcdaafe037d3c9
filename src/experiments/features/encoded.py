"""What a featurizer makes of an example."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from experiments.core.json_values import JsonObject
from experiments.features.layout import Feature


@dataclass
class Encoded:
    """One of the user's examples, ready for the model."""

    features: list[Feature]  # several where a long text is covered by windows
    metadata: JsonObject = field(default_factory=dict)  # what decoding and scoring will need
    length: int = 0  # in tokens, before any were cut
    labelled: bool = True
    classes: Sequence[str] = ()  # to report their balance
    warnings: Sequence[str] = ()  # counted and reported, such as "truncated"
    token_counts: Mapping[str, int] = field(default_factory=dict)  # of its text: "all", and "unknown"
