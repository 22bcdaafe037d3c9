"""Connects to the devices, and chooses the precision that suits them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from experiments.backend import quietly, tf
from experiments.config import Config, StrategyConfig
from experiments.console import log
from experiments.errors import UserError
from experiments.models import onednn
from experiments.training import preflight

# isort: split
from official.common import distribute_utils
from official.modeling import performance

MESSAGE_BYTES = 8192


@dataclass(frozen=True)
class Cluster:
    """The devices of a run, and the other processes that take part in it."""

    strategy: Any
    device: str  # CPU, GPU or TPU
    precision: str
    static: bool  # whether XLA compiles the steps
    is_chief: bool = True
    has_peers: bool = False

    @property
    def replicas(self) -> int:
        return int(self.strategy.num_replicas_in_sync)

    def describe(self) -> dict[str, Any]:
        devices = [device.name for device in tf.config.list_logical_devices(self.device)]
        return {
            "devices": devices,
            "replicas": self.replicas,
            "precision": self.precision,
            "xla": self.static,
        }

    def summed(self, numbers: Sequence[int] | np.ndarray) -> np.ndarray:
        """Adds up what every process passes. All of them wait here for the last."""
        return _summed(self.strategy, numbers) if self.has_peers else np.array(numbers)

    def from_chief(self, value: Any) -> Any:
        """The chief's JSON value, in every process."""
        if not self.has_peers:
            return value
        message = np.frombuffer(json.dumps(value).encode().ljust(MESSAGE_BYTES), np.uint8)
        return json.loads(self.summed(message * self.is_chief).astype(np.uint8).tobytes())


def _summed(strategy: Any, numbers: Sequence[int] | np.ndarray) -> np.ndarray:
    local = len(strategy.extended.worker_devices)
    values = strategy.experimental_distribute_values_from_function(
        lambda context: (
            tf.constant(numbers, tf.float32) * float(context.replica_id_in_sync_group % local == 0)
        )
    )
    return np.asarray(strategy.reduce("SUM", values, axis=None)).round().astype(int)


def connect(config: Config) -> Cluster:
    """Call this before any other use of TensorFlow's devices."""
    settings = config.strategy
    with quietly():
        gpus = tf.config.list_physical_devices("GPU")
        if settings.topology:  # only compiled for, from a CPU
            strategy, device = distribute_utils.get_distribution_strategy("one_device", num_gpus=0), "TPU"
        elif preflight.uses_tpu(settings):
            strategy, device = _tpu_strategy(settings), "TPU"
        else:
            count = _gpus_to_use(settings, len(gpus))
            strategy, device = _strategy(settings, gpus[:count]), "GPU" if count else "CPU"
    # On a CPU, the graph optimizer takes up to a second for each function, and makes none of them faster.
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": device == "CPU"})
    has_peers = settings.name == "multi_worker"
    static = config.trainer.xla or device == "TPU"
    precision: str = config.trainer.precision
    if precision == "auto":
        fast = _has_fast_bfloat16(device, gpus, static)
        slow_somewhere = _summed(strategy, [not fast])[0] if has_peers else not fast
        precision = "float32" if slow_somewhere else "bfloat16"
    if precision == "bfloat16" and device == "CPU" and not (static or onednn.has_bfloat16()):
        log.warning(
            "Without oneDNN, this CPU also adds up in bfloat16, and large batches get poor gradients. "
            "Use trainer.precision=float32."
        )
    performance.set_mixed_precision_policy(tf.as_dtype(precision))
    return Cluster(strategy, device, precision, static, preflight.is_chief(settings), has_peers)


def _gpus_to_use(settings: StrategyConfig, present: int) -> int:
    if settings.name == "cpu" or settings.cpu_replicas:
        return 0
    wanted = settings.num_gpus
    if wanted is None:
        wanted = 1 if settings.name == "gpu" else present
    if wanted > present:
        raise UserError(
            f"strategy={settings.name} needs {wanted} GPU(s), and TensorFlow sees {present}.\n"
            "Run `make install-cuda` if this machine has more, or use strategy=auto."
        )
    return wanted


def _strategy(settings: StrategyConfig, gpus: Sequence[Any]) -> Any:
    try:
        if list(gpus) != tf.config.get_visible_devices("GPU"):
            tf.config.set_visible_devices(gpus, "GPU")
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)
        if settings.cpu_replicas:
            parts = [tf.config.LogicalDeviceConfiguration()] * settings.cpu_replicas
            tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], parts)
            devices = [f"CPU:{index}" for index in range(settings.cpu_replicas)]
            return tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice())
        if settings.name == "multi_worker":
            options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=settings.timeout)
            return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    except RuntimeError as error:
        raise UserError(
            f"This process has already set up other devices ({error}). Start a new one."
        ) from error
    name = "mirrored" if len(gpus) > 1 or settings.name == "mirrored" else "one_device"
    return distribute_utils.get_distribution_strategy(name, num_gpus=len(gpus))


def _tpu_strategy(settings: StrategyConfig) -> Any:
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(
            tpu=settings.address, zone=settings.zone, project=settings.project
        )
        if settings.address != "local":
            tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
        return tf.distribute.TPUStrategy(resolver)
    except Exception as error:  # TensorFlow's own errors, and those of Google's API client
        raise UserError(
            f"Cannot start the TPU at strategy.address={settings.address}: {str(error).strip()[:300]}\n"
            "Check that it is running and free, and that `make install-tpu` has been run."
        ) from error


def _has_fast_bfloat16(device: str, gpus: Sequence[Any], static: bool) -> bool:
    if device == "GPU":
        details = [tf.config.experimental.get_device_details(gpu) for gpu in gpus]
        return all(each.get("compute_capability", (0, 0)) >= (8, 0) for each in details)
    if device == "CPU":  # XLA does not use a CPU's bfloat16 instructions
        description = Path("/proc/cpuinfo")
        flags = set(description.read_text().split()) if description.exists() else set()
        return bool(flags & {"avx512_bf16", "amx_bf16"}) and onednn.has_bfloat16() and not static
    return True
