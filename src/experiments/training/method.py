"""A change to training, as one small class. Importing this does not import TensorFlow."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from experiments.core.lazy_tensorflow import Tensor

if TYPE_CHECKING:
    from experiments.training.passes import Pass, Step, Update, WholeStep

Tensors = Mapping[str, Tensor]  # by the names of the trainable weights, or by a method's own
# What a task may offer to a method.
NEEDS = {
    "distributions": "a model that gives its predicted distributions",  # for `Pass.divergence`
    "encoder": "a pretrained encoder that runs in every step",  # for a `Pass`'s embeddings and vectors
    "classes": "one class for each example",  # for `WholeStep.classes`
}


class Method:
    """A subclass is a dataclass whose fields are its settings. It overrides only the hooks that it needs.

    Hooks run inside the traced step, so they use TensorFlow's operations and keep nothing in attributes.
    """

    needs: ClassVar[tuple[str, ...]] = ()  # of `NEEDS`. A task that lacks one is refused

    def loss(self, step: "Step", first: "Pass") -> Tensor:
        """What to add to each example's loss, as `[examples]`. `first` is the usual forward pass."""

    def step_loss(self, step: "WholeStep") -> Tensor:
        """A number to add to the step's mean loss. It sees all examples, however the step is split."""

    def gradients(self, update: "Update", gradients: Tensors) -> Tensors:
        """The gradients to use in place of these, which are those of the whole step and not yet clipped."""
        return gradients

    def initial_state(self, weights: Tensors) -> Tensors:
        """The method's own tensors, given the first trainable weights. Checkpoints keep them."""
        return {}

    def next_state(self, update: "Update") -> Tensors:
        """The entries of the state that change, once the optimizer has updated the weights."""
        return {}

    def evaluated_weights(self, state: Tensors, weights: Tensors) -> Tensors:
        """The weights to evaluate, keep and export, in place of those that are being trained."""
        return weights


def overrides(method: Method, hook: str) -> bool:
    return getattr(type(method), hook) is not getattr(Method, hook)
