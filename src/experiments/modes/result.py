"""What a command returns to Python."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from experiments.core.json_values import Json


@dataclass(frozen=True)
class Result:
    run: str | None  # the run's folder
    eval: Mapping[str, Json] = field(default_factory=dict)  # empty where there was nothing to score
    test: Mapping[str, Json] = field(default_factory=dict)
    details: Mapping[str, Json] = field(default_factory=dict)  # after training, all of result.json
