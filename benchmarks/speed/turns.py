"""A contestant's side of the race. It imports no framework, since each contestant has its own."""

import json
import sys
import time


class Stopwatch:
    """Times a lap: one pass over the training examples, then one over the evaluation examples."""

    def __init__(self):
        self._first_step = None
        self._began = self._trained = 0.0
        self._lap = None

    def begin_lap(self):
        """Hands in the lap before, if there is one, and then waits for this contestant's turn."""
        if self._lap:
            print(json.dumps(self._lap), flush=True)
            if not sys.stdin.readline():
                sys.exit()
        self._began = time.perf_counter()

    def end_step(self):
        self._first_step = self._first_step or time.time()
        self._trained = time.perf_counter()

    def end_evaluation(self, train_share=1.0, eval_share=1.0):
        """The shares are the parts of a whole lap that were run."""
        self._lap = {
            "first_step": self._first_step,
            "train": (self._trained - self._began) / train_share,
            "eval": (time.perf_counter() - self._trained) / eval_share,
        }
