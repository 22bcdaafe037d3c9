"""How often an interval covers the true score, and equal models are called different, on grouped rows.

Groups have 20 rows on average. Each group has its own ease, and each model its own luck with each group.
The true score is that of 100,000 groups.
"""

import itertools
import sys

import numpy as np

from experiments.core import bootstrap
from experiments.core.groups import Groups
from experiments.core.metrics import ExampleStatistics

ROWS, CLASSES, GROUPS = 20, 4, (5, 10, 20, 50)
# The metric, the spread of the logarithm of a group's size, and how a group's ease is drawn.
CASES = {
    "Equal sizes": ("mean", 0, lambda random, count: random.normal(1, 0.8, count)),
    "Uneven sizes": ("mean", 1, lambda random, count: random.normal(1, 0.8, count)),
    "Uneven, and one group in ten fails": (
        "mean",
        1,
        lambda random, count: np.where(random.random(count) < 0.1, -0.7, 2.0),
    ),
    "Uneven, by macro-F1": ("macro_f1", 1, lambda random, count: random.normal(1, 0.8, count)),
}


def simulated(case, count, random, losses=(0, 0)):
    """The groups, and each model's statistics. Half of a group's rows have its favourite class."""
    formula, spread, draw_ease = case
    sizes = np.ceil(ROWS * random.lognormal(-(spread**2) / 2, spread, count)).astype(int)
    group = np.repeat(np.arange(count), sizes)
    rows = len(group)
    ease = draw_ease(random, count)[group] + random.normal(0, 0.8, rows)
    favourite = random.integers(CLASSES, size=count)[group]
    gold = np.where(random.random(rows) < 0.5, favourite, random.integers(CLASSES, size=rows))
    models = []
    for loss in losses:
        is_right = ease - loss + random.normal(0, 0.5, count)[group] + random.normal(0, 0.5, rows) > 0
        answer = np.where(is_right, gold, (gold + random.integers(1, CLASSES, rows)) % CLASSES)
        columns = is_right[:, None].astype(float) if formula == "mean" else np.stack([gold, answer], axis=1)
        models.append(ExampleStatistics(formula, columns))
    return Groups(group), models


def rates(case, count, trials, by_group=True):
    """The shares of intervals that cover the truth, and of verdicts that part equal models."""
    random, outcomes = np.random.default_rng([count, 0]), []
    truth = simulated(case, 100_000, random, [0])[1][0].score()
    while len(outcomes) < trials:
        groups, models = simulated(case, count, random)
        if groups.allow_interval:
            low, high = bootstrap.interval_of_score(models[0], groups if by_group else None)
            pair = bootstrap.samples([[model] for model in models], groups if by_group else None)
            least, most = bootstrap.interval(*pair)
            outcomes.append((low <= truth <= high, not least <= 0 <= most))
    return np.mean(outcomes, axis=0)


if __name__ == "__main__":
    trials = int(sys.argv[1]) if sys.argv[1:] else 1000
    print("| Groups | " + " | ".join(map(str, GROUPS)) + " | 20, by single rows |")
    for name, case in CASES.items():
        columns = [*zip(GROUPS, itertools.repeat(True)), (20, False)]
        cells = [
            "{:.1%}, {:.1%}".format(*rates(case, count, trials, by_group)) for count, by_group in columns
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
