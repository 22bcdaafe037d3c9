"""How long a run will still take, with its evaluations."""

import math
from dataclasses import dataclass

from experiments.datasets.dataset import SUBSET
from experiments.training.session import Session

EVALUATION_COST = (
    0.3  # of a token, beside one that is trained on. It holds until an evaluation has been timed
)


@dataclass
class TimeLeft:
    session: Session
    steps: int = 0  # that have been timed
    step_seconds: float = 0.0
    evaluation_seconds: float | None = None  # of the last one

    def after(self, step: int) -> float | None:
        if not self.steps:
            return None
        session = self.session
        intervals = session.intervals
        a_step = self.step_seconds / self.steps
        tokens = {name: int(each.lengths.sum()) for name, each in session.prepared.items()}
        validation = int(session.validation.lengths.sum()) if session.validation else 0
        a_token = EVALUATION_COST * a_step * session.length.steps_per_epoch / tokens["train"]
        if validation and self.evaluation_seconds is not None:
            a_token = self.evaluation_seconds / validation
        evaluations = math.ceil(intervals.steps / intervals.eval_every) - (step - 1) // intervals.eval_every
        final = sum(count for name, count in tokens.items() if name not in ("train", SUBSET))
        final -= 0 if SUBSET in tokens else validation  # the best evaluation serves again
        return (intervals.steps - step) * a_step + (evaluations * validation + final) * a_token
