"""Which number format the devices are fast in."""

from pathlib import Path

from experiments.core.backend import tf
from experiments.core.console import log
from experiments.kernels import onednn

CPU_DESCRIPTION = Path("/proc/cpuinfo")


def _cpu_is_faster_in_bfloat16() -> bool:
    """Intel's AVX-512 BF16 is slower than its float32, so an Intel processor needs AMX."""
    words = set(CPU_DESCRIPTION.read_text().split()) if CPU_DESCRIPTION.exists() else set()
    return "amx_bf16" in words or {"AuthenticAMD", "avx512_bf16"} <= words


def has_fast_bfloat16(device: str, static: bool) -> bool:
    if device == "GPU":
        details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
        return all(gpu.get("compute_capability", (0, 0)) >= (8, 0) for gpu in details)
    if device == "CPU":  # XLA does not use a CPU's bfloat16 instructions
        return _cpu_is_faster_in_bfloat16() and onednn.has_bfloat16() and not static
    return True


def warn_of_poor_sums(precision: str, device: str, static: bool) -> None:
    if precision == "bfloat16" and device == "CPU" and not (static or onednn.has_bfloat16()):
        log.warning(
            "Without oneDNN, this CPU also adds up in bfloat16, and large batches get poor gradients. "
            "Use trainer.precision=float32."
        )
