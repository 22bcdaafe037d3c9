"""Callbacks of the kind that users write, by which tests watch and disturb a run."""

import json
import os
import signal

from experiments.core.backend import keras, tf


class Record(keras.callbacks.Callback):
    def __init__(self, path, stop_after=None):
        super().__init__()
        self.path, self.stop_after, self.seen = path, stop_after, []

    def on_train_batch_end(self, batch, logs):
        self.seen.append(["steps", batch + 1])

    def on_epoch_end(self, epoch, logs):
        self.seen.append(["evaluation", epoch, sorted(logs)])
        self.model.stop_training = epoch + 1 == self.stop_after

    def on_train_end(self, logs=None):
        with open(self.path, "w") as file:
            json.dump(self.seen, file)


class Disturb(keras.callbacks.Callback):
    only_watches = True  # it stands for a fault, after which the plain command goes on

    def __init__(self, step, how):
        super().__init__()
        self.step, self.how = step, how

    def on_train_batch_end(self, batch, logs):
        if batch + 1 != self.step:
            return
        if self.how == "nan":
            self.model.weights[0].assign(self.model.weights[0] * float("nan"))
        elif self.how == "oom":
            raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")
        else:
            os.kill(os.getpid(), getattr(signal, self.how))


class Shrink(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs):
        logs["rate"] = float(keras.backend.get_value(self.model.optimizer.lr))

    def on_epoch_end(self, epoch, logs):
        self.model.set_weights([weight / 2 for weight in self.model.get_weights()])
        logs.update(shrunk=epoch + 1, accuracy=7, remark="not a number")


class Overreach(keras.callbacks.Callback):
    def __init__(self, how):
        super().__init__()
        self.how = how

    def on_train_end(self, logs):
        if self.how == "set_rate":
            keras.backend.set_value(self.model.optimizer.lr, 0.1)
        elif self.how == "replace_rate":
            self.model.optimizer.learning_rate = 0.1
        elif self.how == "change_at_end":
            self.model.weights[-1].assign_add(tf.ones_like(self.model.weights[-1]))
        else:
            getattr(self.model, self.how)("anything")


def disturb(step, how):
    return f"trainer.callbacks=[{{_target_:user_callbacks.Disturb,step:{step},how:'{how}'}}]"
