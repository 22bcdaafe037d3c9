"""The callbacks that benchmarks put into the real command."""

import os
import signal
import time

import tf_keras


class InterruptAtStepSix(tf_keras.callbacks.Callback):
    """As a pre-emption would."""

    only_watches = True

    def on_train_batch_end(self, batch, logs=None):
        if batch + 1 == 6:
            os.kill(os.getpid(), signal.SIGTERM)


class FirstStep(tf_keras.callbacks.Callback):
    """Prints when the first step has ended."""

    only_watches = True

    def on_train_batch_end(self, step, *_):
        if not step:
            print(time.time(), flush=True)
