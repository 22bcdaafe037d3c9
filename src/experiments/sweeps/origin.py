"""The command that began a sweep, as its jobs know it: launchers pass the environment on to them."""

import functools
import json
import os
import sys
import threading
import time

from experiments.core import processes
from experiments.core.errors import Interrupted
from experiments.core.json_values import JsonObject

VARIABLE = "EXPERIMENTS_SWEEP"


def announce() -> None:
    os.environ[VARIABLE] = json.dumps({**processes.describe_self(), "command": sys.orig_argv})


def _origin() -> JsonObject:
    return dict(json.loads(os.environ.get(VARIABLE, "{}")))


def command() -> list[str]:
    return list(_origin().get("command", sys.orig_argv))


@functools.cache
def end_with_it() -> None:
    """Ends this process of a launcher if the sweep is killed. Its job then saves, and stops too."""
    origin = _origin()

    def watch() -> None:
        while processes.is_alive(origin):
            time.sleep(0.5)
        os._exit(Interrupted.exit_status)

    if origin and processes.is_visible(origin) and origin["pid"] != os.getpid():
        threading.Thread(target=watch, daemon=True).start()
