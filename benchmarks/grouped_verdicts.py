"""How often an interval covers the true score, and equal models are called different, on grouped rows.

Groups have 20 rows on average. Each group has its own ease, and each model its own luck with each group.
The true score is that of 100,000 groups.
"""

import itertools
import sys
from typing import NamedTuple

import numpy as np

from experiments.core import bootstrap
from experiments.core.groups import Groups
from experiments.core.metrics import ExampleStatistics

ROWS, GROUPS = 20, (5, 10, 20, 50)


class Case(NamedTuple):
    formula: str = "mean"
    spread: float = 1  # of the logarithm of a group's size
    ease: float = 1  # of an average group
    failing: float = 0  # the share of groups that are much harder
    classes: int = 4
    purity: float = 0.5  # the share of a group's rows that are given its favourite class


CASES = {
    "Equal sizes": Case(spread=0),
    "Uneven sizes": Case(),
    "Uneven, and one group in ten fails": Case(ease=2, failing=0.1),
    "Uneven, by macro-F1": Case("macro_f1"),
    "By macro-F1, each group with one of eight classes": Case("macro_f1", 0.5, ease=2, classes=8, purity=1),
}


def simulated(case, count, random, models=2):
    """The groups, and the statistics of so many equal models."""
    sizes = np.ceil(ROWS * random.lognormal(-(case.spread**2) / 2, case.spread, count)).astype(int)
    group = np.repeat(np.arange(count), sizes)
    rows, classes = len(group), case.classes
    of_groups = random.normal(case.ease, 0.8, count) - 3 * (random.random(count) < case.failing)
    ease = of_groups[group] + random.normal(0, 0.8, rows)
    favourite = random.integers(classes, size=count)[group]
    gold = np.where(random.random(rows) < case.purity, favourite, random.integers(classes, size=rows))
    statistics = []
    for _ in range(models):
        is_right = ease + random.normal(0, 0.5, count)[group] + random.normal(0, 0.5, rows) > 0
        answer = np.where(is_right, gold, (gold + random.integers(1, classes, rows)) % classes)
        columns = is_right[:, None] * 1.0 if case.formula == "mean" else np.stack([gold, answer], axis=1)
        statistics.append(ExampleStatistics(case.formula, columns))
    return Groups(group), statistics


def rates(case, count, trials, by_group=True):
    """The shares of intervals that cover the truth, and of verdicts that part equal models."""
    random, outcomes = np.random.default_rng([count, 0]), []
    truth = simulated(case, 100_000, random, 1)[1][0].score()
    while len(outcomes) < trials:
        groups, models = simulated(case, count, random)
        if groups.allow_interval:
            low, high = bootstrap.interval_of_score(models[0], groups if by_group else None)
            alike = [[model if case.formula == "mean" else model.over_present_classes()] for model in models]
            pair = bootstrap.samples(alike, groups if by_group else None)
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
