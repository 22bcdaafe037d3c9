"""R-Drop (Liang et al., 2021): two passes with different dropout should predict the same."""

from dataclasses import dataclass

from pydantic import NonNegativeFloat

from experiments.extend import Method, Pass, Step, Tensor


@dataclass
class RDrop(Method):
    alpha: NonNegativeFloat = 1.0
    """The weight of the divergence between the two passes."""

    needs = ("distributions",)

    def loss(self, step: Step, first: Pass) -> Tensor:
        second = step.forward()
        gap = (first.divergence(second) + second.divergence(first)) / 2
        step.log("divergence", gap)
        # With the usual loss of the first pass, this makes the mean of both.
        return (second.loss - first.loss) / 2 + self.alpha * gap


METHOD = RDrop
