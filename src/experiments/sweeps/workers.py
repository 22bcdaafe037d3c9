"""Hands jobs to a worker: a process that goes on from job to job, and so starts up only once."""

import atexit
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress

WORKER_MODULE = "experiments.sweeps.worker"
MAX_JOBS = 100  # TensorFlow never frees all of a job's memory


class Worker:
    """It ends when its standard input closes, so it outlives us by no more than one checkpoint."""

    def __init__(self, environment: Mapping[str, str], setup: object = None) -> None:
        """`setup` stands for what TensorFlow fixes for a process, such as its devices.

        None until the first job.
        """
        self.setup = setup
        self.environment = environment
        self._jobs = 0
        answers, its_end = os.pipe()
        command = [sys.executable, "-m", WORKER_MODULE, str(its_end)]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, bufsize=0, env=environment, pass_fds=[its_end]
        )
        os.close(its_end)
        self._answers = os.fdopen(answers, "rb", buffering=0)

    def suits(self, environment: Mapping[str, str], setup: object) -> bool:
        is_fit = self._process.poll() is None and self._jobs < MAX_JOBS
        return is_fit and self.environment == environment and self.setup in (None, setup)

    def run(self, folder: str) -> int:
        """The job's exit status. A worker whose job does not succeed ends with it."""
        self._jobs += 1
        self.send(folder)
        return 0 if self._answers.read(1) else self._process.wait()

    def send(self, line: str) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(f"{line}\n".encode())

    def stop(self) -> int:
        """Gives its job time to save, unless we are interrupted again."""
        assert self._process.stdin
        self._process.stdin.close()
        with suppress(KeyboardInterrupt):
            self._process.wait()
        return self.kill()

    def kill(self) -> int:
        assert self._process.stdin
        self._process.kill()
        self._process.stdin.close()
        self._answers.close()
        return self._process.wait()


_idle: list[Worker] = []  # at most one


def take(environment: Mapping[str, str], setup: object) -> Worker:
    if _idle and not _idle[0].suits(environment, setup):
        dismiss()
    worker = _idle.pop() if _idle else Worker(environment)
    worker.setup = setup
    return worker


def keep(worker: Worker) -> None:
    _idle.append(worker)


def warm_up() -> None:
    """Has a worker import TensorFlow while the sweep is still checking its jobs."""
    if not _idle:
        keep(Worker(dict(os.environ)))
        _idle[0].send("")


@atexit.register
def dismiss() -> None:
    while _idle:
        _idle.pop().kill()
