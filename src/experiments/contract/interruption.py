"""The callback with which the contract stops a run."""

from experiments.core.backend import keras
from experiments.core.errors import Interrupted


class AfterThirdStep(keras.callbacks.Callback):
    """The last checkpoint is then that of the second step, so a resumed run also repeats one."""

    only_watches = True

    def on_train_batch_end(self, batch: int, logs: object = None) -> None:
        if batch == 2:
            raise Interrupted("Stopped on purpose.")
