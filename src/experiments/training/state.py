"""What a checkpoint holds besides tensors, and the rules by which a run moves on."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from experiments.core.json_values import JsonObject
from experiments.core.metrics import Metric
from experiments.tasks.protocols import Prediction


@dataclass
class State:
    step: int = 0
    best_step: int | None = None
    best_score: float | None = None
    evaluations_without_gain: int = 0
    stopped_early: bool = False
    timed_features: int = 0  # trained on in `timed_seconds`, which leave out tracing and evaluation
    timed_seconds: float = 0.0
    unlogged: dict[str, float] = field(default_factory=dict)  # sums since the last point of the curve
    from_callbacks: dict[str, float] = field(default_factory=dict)  # their latest numbers since that point
    unevaluated_loss: float = 0.0  # the training loss summed since the last evaluation
    curve: list[dict[str, float]] = field(default_factory=list)
    evaluations: list[dict[str, float]] = field(default_factory=list)
    decisions: JsonObject = field(default_factory=dict)  # such as thresholds, from the latest evaluation

    @property
    def logged_step(self) -> int:
        return int(self.curve[-1]["step"]) if self.curve else 0

    @property
    def evaluated_step(self) -> int:
        return int(self.evaluations[-1]["step"]) if self.evaluations else 0

    @property
    def kept_step(self) -> int:
        """The one rule: the first step with the best score, or the last step if none has a number."""
        return self.step if self.best_step is None else self.best_step

    def record_score(self, metric: Metric[Prediction], score: float, step: int) -> bool:
        """Returns whether this is the best score so far. Neither a tie nor NaN is a gain."""
        if metric.gain(score) <= metric.gain(math.nan if self.best_score is None else self.best_score):
            self.evaluations_without_gain += 1
            return False
        self.best_step = step
        self.best_score = score
        self.evaluations_without_gain = 0
        return True

    def is_still_improving(self, metric: Metric[Prediction]) -> bool:
        """Whether the last evaluation beat all before it by more than a hundredth."""
        *earlier, last = [
            metric.gain(each[metric.name]) for each in self.evaluations if metric.name in each
        ] or [0.0]
        has_trained = any(each["step"] for each in self.evaluations[:-1])
        return bool(earlier) and has_trained and last - max(earlier) > 0.01 * abs(last)

    def choose_best_again(self, metric: Metric[Prediction], steps: Collection[int]) -> None:
        """After the best weights were lost: among the evaluations of these steps, whose weights are left."""
        chosen = State()
        for each in self.evaluations:
            if each["step"] in steps and metric.name in each:
                chosen.record_score(metric, each[metric.name], int(each["step"]))
        self.best_step = chosen.best_step
        self.best_score = chosen.best_score

    def is_behind(self, metric: Metric[Prediction], pace: Sequence[float]) -> bool:
        """`pace` has a score for each evaluation, negated where lower is better."""
        if self.best_score is None or not 0 < len(self.evaluations) <= len(pace):
            return False
        return metric.gain(self.best_score) < pace[len(self.evaluations) - 1]
