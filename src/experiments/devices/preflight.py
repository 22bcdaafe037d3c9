"""Checks, within seconds and before any download, that the chosen hardware and storage can work."""

import json
import os
import threading
import uuid

from experiments.config import effects
from experiments.config.schema import Config, StrategyConfig
from experiments.core import storage
from experiments.core.errors import Unwritable, UserError
from experiments.devices import tpu, tpu_slices

PROBE_SECONDS = 10


def is_chief(strategy: StrategyConfig) -> bool:
    if strategy.name != "multi_worker":
        return True
    try:
        described = json.loads(os.environ["TF_CONFIG"])
        cluster = described["cluster"]
        role = described["task"]["type"]
        index = int(described["task"]["index"])
        cluster[role][index]
    except (KeyError, ValueError, TypeError, IndexError) as error:
        raise UserError(
            "strategy=multi_worker needs the variable TF_CONFIG, with this process among its cluster:\n"
            '{"cluster": {"worker": ["host1:2222", "host2:2222"]}, "task": {"type": "worker", "index": 0}}'
        ) from error
    return bool(role == ("chief" if "chief" in cluster else "worker") and index == 0)


def check(config: Config) -> None:
    is_chief(config.strategy)
    if config.strategy.topology:
        tpu_slices.Slice.of(config.strategy.topology)
        tpu_slices.require_compiler()
    elif config.strategy.is_remote:
        tpu.check_remote(config)
    tpu.prepare_process(config.strategy)
    check_storage(config)


def check_storage(config: Config) -> None:
    places = {"output_dir": config.output_dir, "cache_dir": config.cache}
    if config.run or config.mode == "prepare" or effects.MAKES_NO_FOLDER.applies(config):
        del places["output_dir"]
    if config.run and config.needs.trains:
        places["run"] = config.run
    for key, folder in places.items():
        _check_writable(key, folder, folder)
    check_output(config)


def check_output(config: Config) -> None:
    if config.output and not effects.WRITES_NO_OUTPUT.applies(config):
        # A bucket needs no folders, and a file that is there may be the one to replace.
        is_there = storage.is_remote(config.output) or os.path.isfile(config.output)
        is_file = config.needs.output_may_be_file and is_there
        _check_writable("output", config.output, storage.parent(config.output) if is_file else config.output)


def _check_writable(key: str, value: str, folder: str) -> None:
    if not storage.is_remote(folder):
        if obstacle := storage.obstacle_to(folder):
            raise Unwritable(value, obstacle, f"{key}={value}")
        return
    import experiments.core.backend  # noqa: F401  # its import must not count against the time limit

    problem: list[object] = [f"no answer in {PROBE_SECONDS} seconds"]

    def probe() -> None:
        path = storage.join(folder, f".probe-{uuid.uuid4().hex}")
        try:
            storage.write(path, "")
            storage.remove(path)
            problem.clear()
        except OSError as error:
            problem[0] = str(error)[:300]

    thread = threading.Thread(target=probe, daemon=True)  # TensorFlow would keep retrying for minutes
    thread.start()
    thread.join(PROBE_SECONDS)
    if problem:
        raise UserError(
            f"{key}={value}: cannot write there ({problem[0]}).\n"
            "Check the bucket's name, and that this machine's account may create and delete objects in it."
        )
