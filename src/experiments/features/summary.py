"""Says what the prepared data is like, and what was skipped or cut."""

from collections.abc import Mapping

import numpy as np

from experiments.core.console import log
from experiments.datasets.examples import NO_ID, NO_TEXT
from experiments.features.features import Features

CONSEQUENCES = {
    NO_TEXT: "What is predicted for them means nothing.",
    NO_ID: "Their id stays blank.",
}
MAX_UNKNOWN_SHARE = 0.05


def describe(prepared: Mapping[str, Features]) -> None:
    for name, features in prepared.items():
        log.info("%s", _summary(name, features))
        if features.classes:
            commonest = sorted(features.classes.items(), key=lambda group: -group[1])
            shares = [f"{label} {count / features.examples:.1%}" for label, count in commonest[:10]]
            rest = f" and {len(commonest) - 10} more" if len(commonest) > 10 else ""
            log.info("  classes: %s%s", ", ".join(shares), rest)
        for reason, count in features.skipped.items():
            first = features.first_skipped[reason]
            log.warning("%s: skipped %s %s (the first: %s).", name, f"{count:,}", reason, first)
        warn_of_gaps(name, features)
    if "train" in prepared:
        warn_of_overlap(prepared, prepared["train"].digests)


def describe_streamed(
    name: str,
    examples: int,
    warnings: Mapping[str, int],
    tokens: Mapping[str, int],
    skipped: Mapping[str, int],
) -> None:
    """For examples that were never stored as features."""
    if counted := [f"{count:,} {warning}" for warning, count in warnings.items()]:
        log.info("%s: %s examples; %s", name, f"{examples:,}", ", ".join(counted))
    for reason, count in skipped.items():
        log.warning("%s: skipped %s %s.", name, f"{count:,}", reason)
    _warn(name, examples, warnings, tokens)


def warn_of_gaps(name: str, features: Features) -> None:
    _warn(name, features.examples, features.warnings, features.token_counts)


def _warn(name: str, examples: int, warnings: Mapping[str, int], tokens: Mapping[str, int]) -> None:
    for kind, consequence in CONSEQUENCES.items():
        if count := warnings.get(kind, 0):
            log.warning(f"{name}: {count:,} of {examples:,} rows are {kind}. {consequence}")
    if (share := tokens.get("unknown", 0) / max(1, tokens.get("all", 0))) > MAX_UNKNOWN_SHARE:
        log.warning(
            f"{name}: {share:.0%} of the tokens are unknown to the model, which cannot read those words. "
            "For other languages, try model=minilm_multilingual or model=xlm_roberta_base."
        )


def warn_of_overlap(prepared: Mapping[str, Features], training_digests: np.ndarray) -> None:
    for name, features in prepared.items():
        digests = features.digests[features.digests != 0]
        if name != "train" and (shared := int(np.isin(digests, training_digests).sum())):
            log.warning(
                f"{name}: {shared:,} of {len(digests):,} texts ({shared / len(digests):.1%}) "
                "also occur in train, which makes the score too good."
            )


def _summary(name: str, features: Features) -> str:
    windows = f" in {len(features):,} windows" if len(features) != features.examples else ""
    median, p90, p99, longest = np.percentile(features.example_lengths, [50, 90, 99, 100], method="nearest")
    warnings = {"truncated": 0} | features.warnings
    counted = [
        f"{count:,} ({count / features.examples:.1%}) {warning}" for warning, count in warnings.items()
    ]
    return (
        f"{name}: {features.examples:,} examples{windows}; "
        f"tokens: median {median}, 90% {p90}, 99% {p99}, longest {longest}; {', '.join(counted)}"
    )


def histogram(lengths: np.ndarray, bins: int = 8, bar: int = 30) -> list[str]:
    step = -(-int(lengths.max()) // bins)
    counts = np.bincount((np.maximum(lengths, 1) - 1) // step)
    bars = ["#" * round(bar * count / counts.max()) for count in counts]
    return [f"{i * step + 1:>6}-{(i + 1) * step:<6}{bars[i]:<{bar}} {n:,}" for i, n in enumerate(counts)]
