"""The time that a sweep has left. Its jobs may run in any process, so they keep count in its folder."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from experiments.core import storage
from experiments.core.console import duration, log

PLAN = "progress.json"


def plan(folder: str, work: Sequence[float]) -> None:
    """`work` has a number for each job that is launched or expected, by the jobs' numbers."""
    with suppress(OSError):
        storage.write_json(storage.join(folder, PLAN), list(work))


def finished(folder: str, number: int, seconds: float) -> None:
    """Says what is left, by the pace of the jobs so far."""
    with suppress(OSError, ValueError, IndexError):
        work = json.loads(Path(folder, PLAN).read_text())
        storage.write_json(storage.join(folder, f"job-{number}.json"), [number, seconds, time.time()])
        jobs = [json.loads(path.read_text()) for path in Path(folder).glob("job-*.json")]
        if left := seconds_left(work, jobs):
            log.info("%d of %d jobs have run. About %s left.", len(jobs), len(work), duration(left))


def seconds_left(work: Sequence[float], jobs: Sequence[Sequence[float]]) -> float | None:
    """Each job has its number, its seconds and its end. Those that began a worker also paid for its start."""
    jobs = [job for job in jobs if work[int(job[0])]]
    if not jobs:
        return None
    first_end = min(end for _, _, end in jobs)
    side_by_side = max(sum(end - took < moment <= end for _, took, end in jobs) for _, _, moment in jobs)
    later = [job for job in jobs if job[2] - job[1] >= first_end] or jobs
    pace = sum(seconds for _, seconds, _ in later) / sum(work[int(number)] for number, _, _ in later)
    return pace * (sum(work) - sum(work[int(number)] for number, _, _ in jobs)) / side_by_side
