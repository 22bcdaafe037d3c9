"""Checks, within seconds and before any download, that the chosen hardware and storage can work."""

import importlib.util
import json
import os
import socket
import threading
import uuid
from pathlib import Path

from experiments import storage
from experiments.config import Config, StrategyConfig
from experiments.errors import UserError
from experiments.training import tpu_slices

PCI_DEVICES = Path("/sys/bus/pci/devices")
GOOGLE_VENDOR = "0x1ae0"
TPU_CHIPS = {"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f"}  # v2 and v3 up to v6e
PROBE_SECONDS = 10


def has_local_tpu() -> bool:
    """Looks at this machine's own devices. It never asks the network."""
    return any(
        vendor.read_text().strip() == GOOGLE_VENDOR
        and (vendor.parent / "device").read_text().strip() in TPU_CHIPS
        for vendor in PCI_DEVICES.glob("*/vendor")
    )


def uses_tpu(strategy: StrategyConfig) -> bool:
    if strategy.name == "auto":
        return not strategy.cpu_replicas and strategy.num_gpus is None and has_local_tpu()
    return strategy.name == "tpu"


def is_chief(strategy: StrategyConfig) -> bool:
    if strategy.name != "multi_worker":
        return True
    try:
        described = json.loads(os.environ["TF_CONFIG"])
        cluster, role, index = (
            described["cluster"],
            described["task"]["type"],
            int(described["task"]["index"]),
        )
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
    elif uses_tpu(config.strategy):
        (_check_local_tpu if config.strategy.address == "local" else _check_remote_tpu)(config)
    check_storage(config)


def check_storage(config: Config) -> None:
    places = {"output_dir": config.output_dir, "cache_dir": config.cache}
    if config.run or config.mode in ("eval", "prepare"):
        places = {"cache_dir": config.cache} | (
            {"run": config.run} if config.run and config.mode == "train" else {}
        )
    for key, folder in places.items():
        _check_writable(key, folder)


def _check_local_tpu(_: Config) -> None:
    if not has_local_tpu():
        raise UserError(
            "strategy=tpu: this machine has no TPU.\n"
            "Run on a TPU VM, name a remote one with strategy.address=, or use strategy=auto.\n"
            "To see whether the run would fit one, add mode=check strategy.topology=v5e:2x4."
        )
    library = importlib.util.find_spec("libtpu")
    if not (library and library.origin):
        raise UserError("This machine has a TPU, but no libtpu. Run `make install-tpu`, or use strategy=cpu.")
    # TensorFlow reads these as it is imported.
    os.environ.setdefault("NEXT_PLUGGABLE_DEVICE_USE_C_API", "true")
    os.environ.setdefault(
        "TF_PLUGGABLE_DEVICE_LIBRARY_PATH", str(Path(library.origin).with_name("libtpu.so"))
    )


def _check_remote_tpu(config: Config) -> None:
    strategy = config.strategy
    if not storage.is_remote(config.cache):
        raise UserError(
            f"The TPU's workers cannot read the features in {config.cache}, which is on this machine.\n"
            "Pass output_dir=gs://BUCKET/outputs, or cache_dir=gs://BUCKET/cache."
        )
    if not strategy.address.startswith("grpc://"):
        if not (strategy.zone and strategy.project):
            raise UserError(
                f"strategy.address={strategy.address} names a TPU node. "
                "Add strategy.zone and strategy.project."
            )
        return
    host, _, port = strategy.address.split(",")[0].removeprefix("grpc://").rpartition(":")
    try:
        socket.create_connection((host, int(port)), timeout=PROBE_SECONDS / 2).close()
    except (OSError, ValueError, OverflowError) as error:
        raise UserError(
            f"strategy.address={strategy.address} does not answer ({error}).\n"
            "Check that the TPU is running, and that the address is grpc://HOST:8470."
        ) from error


def _check_writable(key: str, folder: str) -> None:
    if not storage.is_remote(folder):
        nearest = next(path for path in (Path(folder), *Path(folder).parents) if path.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise UserError(f"{key}={folder}: cannot write in {nearest}. Choose another place.")
        return
    import experiments.backend  # noqa: F401  # its import must not count against the time limit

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
            f"{key}={folder}: cannot write there ({problem[0]}).\n"
            "Check the bucket's name, and that this machine's account may create and delete objects in it."
        )
