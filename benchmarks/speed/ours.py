"""The callback through which the real command takes its turns."""

from experiments.core.backend import keras

from speed.turns import Stopwatch


class TakeTurns(keras.callbacks.Callback):
    only_watches = True

    def __init__(self):
        super().__init__()
        self._stopwatch, self._is_on_lap = Stopwatch(), False

    def on_train_batch_begin(self, *_):
        if not self._is_on_lap:  # only now is the last lap's checkpoint written, and the cores are free
            self._stopwatch.begin_lap()
            self._is_on_lap = True

    def on_train_batch_end(self, *_):
        self._stopwatch.end_step()

    def on_epoch_end(self, *_):
        self._stopwatch.end_evaluation()
        self._is_on_lap = False
