"""How far a model's confidence can be trusted, and from where on its answers are safe."""

import math
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from experiments.tasks.findings import Chart, Findings, Section

PRECISIONS = (0.90, 0.95, 0.98, 0.99)
BINS = 10
FEWEST_ERRORS = 3  # that the answered rows must have room for, to tell a precision from chance


class Threshold(TypedDict):
    precision: float  # that was asked for
    threshold: float | None  # None if no threshold reaches it
    coverage: float  # the share of rows that are still answered
    observed_precision: float | None
    lower_bound: float | None
    warning: str | None


def threshold_for(precision: float, confidence: np.ndarray, is_right: np.ndarray) -> Threshold:
    """The lowest one, to four decimals, at and above which the answers reach this precision."""
    from scipy.stats import beta

    order = np.argsort(-confidence, kind="stable")
    steps, right = np.floor(confidence[order] * 10_000) / 10_000, np.cumsum(is_right[order])
    answered = np.arange(1, len(order) + 1)
    enough = np.flatnonzero((right >= precision * answered - 1e-9) & np.append(steps[1:] < steps[:-1], True))
    count = int(answered[enough[-1]]) if len(enough) else 0
    hits = int(right[count - 1]) if count else 0
    needed = math.ceil(round(FEWEST_ERRORS / (1 - precision), 6))
    return {
        "precision": precision,
        "threshold": float(steps[count - 1]) if count else None,
        "coverage": count / len(order),
        "observed_precision": hits / count if count else None,
        "lower_bound": float(beta.ppf(0.05, hits, count - hits + 1)) if count else None,
        "warning": "not reached"
        if not count
        else f"too few rows to tell: {count:,} of the {needed:,} needed"
        if count < needed
        else None,
    }


def review(confidence: Sequence[float], is_right: Sequence[bool], unit: str = "rows") -> Findings:
    sure, right = np.array(confidence, float), np.array(is_right, bool)
    bins = np.array_split(np.argsort(sure, kind="stable"), min(BINS, len(sure)))
    claimed, actual = ([float(values[rows].mean()) for rows in bins] for values in (sure, right))
    error = sum(len(rows) * abs(a - b) for rows, a, b in zip(bins, claimed, actual, strict=True)) / len(sure)
    thresholds = [threshold_for(precision, sure, right) for precision in PRECISIONS]
    table: list[Sequence[object]] = [("precision", "abstain_below", "still answered", "at least", "note")]
    for row in thresholds:
        lowest = "" if row["lower_bound"] is None else f"{row['lower_bound']:.1%}"
        table.append(
            (f"{row['precision']:.0%}", row["threshold"], f"{row['coverage']:.1%}", lowest, row["warning"])
        )
    trust = Section(
        "When to trust it",
        "Pass a threshold to mode=predict as abstain_below, "
        f"and the {unit} that are still answered reach about that "
        'precision. "At least" is its lower bound with 95% confidence, for new data like this.',
        table=table,
    )
    calibration = Section(
        "Calibration",
        f"The model's mean confidence is {sure.mean():.1%}, "
        f"and it is right for {right.mean():.1%} of the {unit}. "
        f"Each point is a tenth of them. On average a point lies {100 * error:.1f} points from the diagonal.",
        charts=[Chart("confidence", "share that is right", {"model": (claimed, actual)}, has_diagonal=True)],
    )
    return Findings([trust, calibration], figures={"thresholds": thresholds, "calibration_error": error})
