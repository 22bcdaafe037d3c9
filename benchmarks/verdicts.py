"""How often a comparison calls a setting worse: for equal settings, and for one that is really worse.

Each run answers 400 examples that vary in difficulty. A seed moves a run's accuracy by about two points.
"""

import itertools

import numpy as np

from experiments.core import bootstrap
from experiments.core.metrics import ExampleStatistics

EXAMPLES, TRIALS, SEEDS = 400, 1000, (1, 2, 3, 5)
LOSSES = {"equal": 0.0, "5 points worse": 0.24, "10 points worse": 0.46}


def share_called_worse(seeds, loss, random):
    called = 0
    for _ in range(TRIALS):
        ease = random.normal(0.8, 1.5, EXAMPLES)
        settings = []
        for count, shift in zip(seeds, (0, loss), strict=True):
            own = ease - shift + random.normal(0, 0.3, EXAMPLES)
            runs = own + random.normal(0, 0.09, (count, 1)) + random.normal(0, 0.5, (count, EXAMPLES))
            settings.append([ExampleStatistics("mean", (run > 0)[:, None]) for run in runs])
        one, best = sorted(bootstrap.samples(settings), key=lambda sample: sample.scores.mean())
        called += bootstrap.interval(one, best)[1] < 0 and len(one.scores) > 1
    return called / TRIALS


if __name__ == "__main__":
    random = np.random.default_rng(0)
    print("| Seeds |", " | ".join(LOSSES), "|")
    for seeds in itertools.combinations_with_replacement(SEEDS, 2):
        shares = [f"{share_called_worse(seeds, loss, random):.1%}" for loss in LOSSES.values()]
        print(f"| {seeds[0]} and {seeds[1]} |", " | ".join(shares), "|", flush=True)
