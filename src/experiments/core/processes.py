"""Tells whether a process that described itself is still alive."""

import os
import socket
from contextlib import suppress

import psutil

from experiments.core.json_values import JsonObject


def _process_table() -> str:
    """Differs between machines, and between containers that cannot see each other's processes."""
    namespace = "/proc/self/ns/pid"
    return f"{socket.gethostname()} {os.readlink(namespace) if os.path.islink(namespace) else ''}"


def _birth(pid: int) -> float | None:
    """When the process started, which tells it from a later one with its number; None if it is dead."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return float(process.create_time() - psutil.boot_time())
    return None


def describe_self() -> JsonObject:
    pid = os.getpid()
    return {"host": socket.gethostname(), "table": _process_table(), "pid": pid, "birth": _birth(pid)}


def is_visible(process: JsonObject) -> bool:
    return bool(process["table"] == _process_table())


def is_alive(process: JsonObject) -> bool:
    """Only a process that `is_visible` can be asked about."""
    birth = _birth(process["pid"])
    return birth is not None and abs(birth - process["birth"]) < 2
