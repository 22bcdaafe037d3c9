"""How a process ends: signals, the last message, the exit status."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from experiments.console import log, start_logging
from experiments.errors import Interrupted, Pruned, Stop


def _interrupt(*_: object) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a sweep's job hears from both the terminal and the sweep
    raise KeyboardInterrupt


def exit_with_status(command: Callable[[], object]) -> NoReturn:
    """Runs a command. Only an error that we cannot explain shows a traceback."""
    start_logging()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, _interrupt)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)
    status = 0
    try:
        command()
    except KeyboardInterrupt:
        log.info("Interrupted. The same command goes on from here.")
        status = Interrupted.exit_status
    except Stop as stop:
        (log.info if isinstance(stop, Interrupted | Pruned) else log.error)("%s", stop)
        status = stop.exit_status
    except OSError as error:
        log.error("%s", error)
        status = 2 if isinstance(error, FileNotFoundError | NotADirectoryError | PermissionError) else 1
    if "tensorflow" in sys.modules:
        # Its teardown takes a second, and hangs when a peer or a bucket no longer answers.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)


@contextmanager
def deferred_signals() -> Iterator[threading.Event]:
    """Lets SIGTERM and Ctrl-C set an event, so that work can stop at a safe point.

    A second Ctrl-C stops at once. Enter this after making a strategy, which takes SIGTERM for itself.
    """
    requested = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield requested
        return
    received: list[int] = []

    def request_stop(number: int, _: object) -> None:
        received.append(number)
        if received.count(signal.SIGINT) > 1:
            raise KeyboardInterrupt
        requested.set()

    previous = {number: signal.signal(number, request_stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
