"""How often a verdict is wrong, on simulated runs."""

import runpy

import numpy as np
import pytest

from experiments.comparison.frame import Cell, FrameColumn
from experiments.core import bootstrap
from experiments.core.metrics import ExampleStatistics

from support import ROOT


def called_worse(samples):
    cells = [Cell("") for _ in samples]
    for cell, sample in zip(cells, samples, strict=True):
        cell.values, cell.sample = sample.scores, sample
    FrameColumn("", cells).judge_against_best()
    return [cell.verdict == "worse" for cell in cells]


def verdicts(gains, trials, seeds=3, examples=400):
    """How often each setting is called worse. Examples vary in difficulty, and seeds in luck."""
    random, worse = np.random.default_rng(0), np.zeros(len(gains))
    for _ in range(trials):
        ease = random.normal(0.8, 1.5, examples)
        settings = [
            [
                ExampleStatistics(
                    "mean",
                    (ease + gain + random.normal(0, 0.08) + random.normal(0, 0.5, examples) > 0)[:, None],
                )
                for _ in range(seeds)
            ]
            for gain in gains + random.normal(0, 0.3, (len(gains), examples))
        ]
        worse += called_worse(bootstrap.samples(settings))
    return worse / trials


@pytest.mark.slow
@pytest.mark.parametrize("settings", [2, 6])
def test_equal_settings_are_called_worse_about_as_rarely_as_stated(settings):
    assert 0.002 < verdicts(np.zeros((settings, 1)), 400).sum() / (settings - 1) < 0.06


@pytest.mark.parametrize(
    "seeds", [(1, 1), (1, 2), (1, 3), (1, 5), (2, 2), (2, 3), (2, 5), (3, 3), (3, 5), (5, 5)]
)
@pytest.mark.parametrize("luck", [0.3, 1, 10])
@pytest.mark.heavy
def test_verdicts_keep_their_level_however_the_seeds_vary_against_the_examples(seeds, luck):
    random = np.random.default_rng(0)
    deviations = random.normal(size=(2, 1000))
    false = 0
    for _ in range(1500):
        drawn = [random.normal(random.normal(), luck, count) for count in seeds]
        false += any(called_worse(list(map(bootstrap.Sample, drawn, deviations, [np.inf] * 2))))
    assert false / 1500 <= 0.07


@pytest.mark.parametrize("rivals, errors", [(1, 1.960), (2, 2.236), (10, 2.800)])
def test_the_interval_widens_with_the_rivals_as_in_sidaks_table(rivals, errors):
    one = bootstrap.Sample(np.zeros(1), np.array([-1.0, 1.0]), np.inf)
    best = bootstrap.Sample(np.zeros(1), np.zeros(2), np.inf)
    assert bootstrap.interval(one, best, rivals) == pytest.approx((-errors, errors), abs=1e-3)


def test_a_large_difference_is_found():
    assert verdicts(np.array([[0.0], [-0.6]]), 100)[1] > 0.9


@pytest.mark.parametrize("right", [0, 1, 19, 20])
def test_an_interval_has_a_width_and_stays_in_range(right):
    low, high = bootstrap.interval_of_score(ExampleStatistics("mean", (np.arange(20) < right)[:, None]))
    assert 0 <= low <= right / 20 <= high <= 1 and high - low > 0.1


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["Uneven sizes", "By macro-F1, each group with one of eight classes"])
def test_twenty_groups_of_uneven_size_keep_the_level_that_single_rows_miss(name):
    simulation = runpy.run_path(ROOT / "benchmarks/grouped_verdicts.py")
    rates, uneven = simulation["rates"], simulation["CASES"][name]
    covered, false = rates(uneven, 20, 300)
    assert 0.92 <= covered < 1 and 0.01 < false <= 0.07
    covered, false = rates(uneven, 20, 40, by_group=False)
    assert covered < 0.7 and false > 0.25
