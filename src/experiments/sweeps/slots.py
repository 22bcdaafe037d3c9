"""Gives jobs that run side by side on one machine each their own GPU, or their own cores."""

import fcntl
import glob
import itertools
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from hydra.conf import HydraConf
from omegaconf import DictConfig

from experiments.core import fingerprints


@dataclass(frozen=True)
class Slot:
    cores: list[int] = field(default_factory=list)  # none if no other job runs beside it
    gpu: str | None = None

    @property
    def environment(self) -> dict[str, str]:
        return {**os.environ, **({} if self.gpu is None else {"CUDA_VISIBLE_DEVICES": self.gpu})}


_last: list[Slot] = []  # which this process had, and so its worker is set up for


def visible_gpus() -> list[str]:
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in listed.split(",") if name not in ("", "-1")]
    return list(map(str, range(len(glob.glob("/dev/nvidia[0-9]*")))))


def divide(jobs: int | None, cores: list[int], gpus: list[str]) -> list[Slot]:
    """Without a number of jobs, there is a slot for each GPU, or else for each core."""
    count = min(jobs or len(gpus) or len(cores), len(gpus) or len(cores))
    shares = [
        cores[index * len(cores) // count : (index + 1) * len(cores) // count] for index in range(count)
    ]
    return list(map(Slot, shares, gpus or itertools.repeat(None)))


def _slots(launcher: DictConfig) -> list[Slot]:
    """None where a job has the machine, or Slurm's allocation, to itself."""
    jobs = launcher.get("n_jobs")
    is_alone = jobs == 1 or launcher._target_.endswith(("BasicLauncher", "SlurmLauncher"))
    if is_alone or not hasattr(os, "sched_getaffinity"):
        return []
    return divide(jobs if jobs and jobs > 0 else None, sorted(os.sched_getaffinity(0)), visible_gpus())


@contextmanager
def claim(hydra_node: HydraConf) -> Iterator[Slot]:
    """Waits for a free one. Its lock is a local file, which the system frees if we are killed."""
    slots = _slots(hydra_node.launcher)
    if not slots:
        yield Slot()
        return
    folder = Path(tempfile.gettempdir(), f"experiments-slots-{fingerprints.of_value(hydra_node.sweep.dir)}")
    folder.mkdir(exist_ok=True)
    for slot in itertools.cycle(sorted(slots, key=lambda slot: slot not in _last)):
        with open(folder / (f"gpu-{slot.gpu}" if slot.gpu else f"core-{slot.cores[0]}"), "w") as lock:
            is_free = False
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_free = True
            if is_free:
                _last[:] = [slot]
                yield slot
                return
        time.sleep(0.1)
