"""Adversarial training by the fast gradient method (Miyato et al., 2017)."""

from dataclasses import dataclass

from pydantic import NonNegativeFloat

from experiments.extend import Method, Pass, Step, Tensor, tf


@dataclass
class Fgm(Method):
    epsilon: NonNegativeFloat = 1.0
    """How far each example's embeddings are moved, as the Euclidean length over all of its tokens."""

    needs = ("encoder",)

    def loss(self, step: Step, first: Pass) -> Tensor:
        worst_direction = tf.math.l2_normalize(first.embedding_gradient(), axis=[1, 2], epsilon=1e-30)
        adversarial = step.forward(add_to_embeddings=self.epsilon * worst_direction)
        step.log("adversarial_loss", adversarial.loss)
        return adversarial.loss


METHOD = Fgm
