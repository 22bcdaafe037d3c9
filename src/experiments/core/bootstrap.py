"""Whether one setting's runs are really worse than another's.

Two things vary by chance: which examples were in the evaluation set, and the seeds. The first is
measured by resampling the examples, the same ones for both settings. The second is the spread of
each setting's own scores. Resampling the usual three seeds would give far too narrow an interval,
so each source gets a margin of its own, and Student's t allows for how little three seeds say.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from experiments.core.metrics import ExampleStatistics

LEVEL = 0.95
RESAMPLES = 1000
MAX_WEIGHTS = 2**24  # held at a time


@dataclass(frozen=True)
class Sample:
    """One setting's runs, a seed each."""

    scores: np.ndarray  # [seeds]
    deviations: np.ndarray  # [resamples] of the seeds' mean score, as the examples vary
    span: float  # of the metric's range


@functools.lru_cache(maxsize=4)
def _weights(examples: int, block: int, size: int) -> np.ndarray:
    draws = np.random.default_rng([examples, block]).integers(examples, size=(size, examples))
    draws += np.arange(size)[:, None] * examples
    return np.bincount(draws.ravel(), minlength=size * examples).reshape(size, examples).astype(float)


def samples(settings: Sequence[Sequence[ExampleStatistics]]) -> list[Sample]:
    """For settings that were all scored on the same examples."""
    examples = len(settings[0][0].columns)
    size = max(1, min(RESAMPLES, MAX_WEIGHTS // examples))
    blocks: list[list[np.ndarray]] = [[] for _ in settings]
    for block in range(-(-RESAMPLES // size)):
        for runs, drawn in zip(settings, blocks, strict=True):
            drawn.append(np.mean([run.resampled(_weights(examples, block, size)) for run in runs], axis=0))
    means = [np.concatenate(drawn)[:RESAMPLES] for drawn in blocks]
    return [
        Sample(
            np.array([run.score() for run in runs]),
            mean - mean.mean(),
            max(run.bounds[1] for run in runs) - min(run.bounds[0] for run in runs),
        )
        for runs, mean in zip(settings, means, strict=True)
    ]


def interval(one: Sample, best: Sample, rivals: int = 1) -> tuple[float, float]:
    """For the difference of their means.

    The best was picked by its score, out of `rivals` + 1, and so flatters itself. The interval widens
    with their number, by Šidák's correction.
    """
    quantile = 1 - (1 - LEVEL ** (1 / rivals)) / 2
    by_examples = ndtri(quantile) * (one.deviations - best.deviations).std()
    radius = np.hypot(by_examples, _seed_margin(one.scores, best.scores, quantile))
    difference = one.scores.mean() - best.scores.mean()
    span = max(one.span, best.span)
    return float(max(-span, difference - radius)), float(min(span, difference + radius))


def _seed_margin(one: np.ndarray, other: np.ndarray, quantile: float) -> float:
    """The wider of Student's and Welch's. A lone seed is taken to vary as the other setting's seeds do."""
    counts = np.array([len(one), len(other)])
    if counts.max() == 1:
        return 0.0
    squares = np.array([np.square(scores - scores.mean()).sum() for scores in (one, other)])
    freedom = counts.sum() - 2
    student = stdtrit(freedom, quantile) * np.sqrt(squares.sum() / freedom * (1 / counts).sum())
    if counts.min() == 1 or not squares.any():
        return float(student)
    parts = squares / (counts - 1) / counts
    freedom = parts.sum() ** 2 / (parts**2 / (counts - 1)).sum()
    return float(max(student, stdtrit(freedom, quantile) * np.sqrt(parts.sum())))


def interval_of_score(statistics: ExampleStatistics) -> tuple[float, float]:
    """For one run, over the choice of examples."""
    tail = (1 - LEVEL) / 2
    score = statistics.score()
    lowest, highest = statistics.bounds
    below, above = np.quantile(samples([[statistics]])[0].deviations, [tail, 1 - tail])
    # Resampling never draws a kind of example that is not there, so alone it is too sure near either end.
    unseen = 1 - tail ** (1 / len(statistics.columns))
    low = min(score + below, score - unseen * (score - lowest))
    high = max(score + above, score + unseen * (highest - score))
    return float(max(lowest, low)), float(min(highest, high))
