"""The process that runs jobs.

Each line on its standard input names a folder, with an order and for a reply.
"""

import gc
import json
import os
import queue
import signal
import sys
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

from experiments.config.validation import validate
from experiments.core import shutdown, storage
from experiments.core.console import share_terminal
from experiments.core.errors import Interrupted


def work(folder: Path) -> None:
    order = json.loads((folder / "order.json").read_text())
    sys.path[:] = order["path"]  # a launcher may have changed the folder from which a user's task imports
    sys.orig_argv[:] = order["command"]  # which the run records
    if order["cores"]:
        os.sched_setaffinity(0, order["cores"])
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # so that the peak of memory is this job's
    share_terminal(order["prefix"])
    reply: dict[str, str] = {}

    def tell(**news: str) -> None:
        reply.update(news)
        if folder.exists():
            storage.write_json(str(folder / "reply.json"), reply)

    from experiments.modes import runner
    from experiments.modes.train import train

    try:
        config = validate(order["config"])
        if config.needs.trains:
            train(config, in_sweep=True, on_located=lambda run: tell(run=run.path))
        else:
            runner.run_and_print(config)
    except Exception as error:
        tell(message=str(error).strip().split("\n")[0])
        raise


def serve(answers: int) -> int:
    """A blank line asks it to do its imports ahead."""
    lines: queue.Queue[str] = queue.Queue()

    def listen() -> None:
        with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as orders:
            for line in orders:
                lines.put(line.decode().removesuffix("\n"))
        os.kill(os.getpid(), signal.SIGTERM)  # nobody is waiting for us any more

    os.set_inheritable(answers, False)
    threading.Thread(target=listen, daemon=True).start()
    with suppress(KeyboardInterrupt, BrokenPipeError):  # between jobs, there is nothing to save or to say
        while True:
            if not (folder := lines.get()):
                import experiments.modes.learners
                import experiments.modes.stages  # noqa: F401
            elif status := shutdown.status_of(partial(work, Path(folder))):
                return status
            else:
                sys.stdout.flush()
                os.write(answers, b"\n")
                gc.collect()
    return Interrupted.exit_status


if __name__ == "__main__":
    shutdown.begin()
    shutdown.leave(serve(int(sys.argv[1])))
