"""Gives the faults of hardware and storage their cause and their remedy."""

from collections.abc import Iterator
from contextlib import contextmanager

from experiments.config.schema import Config
from experiments.core.backend import tf
from experiments.core.errors import Interrupted, RunFailed


@contextmanager
def explained_faults(config: Config) -> Iterator[None]:
    try:
        yield
    except (tf.errors.ResourceExhaustedError, MemoryError, OSError) as error:
        message = (getattr(error, "message", None) or str(error) or "no memory").strip().splitlines()[0]
        if isinstance(error, OSError) or any(word in message for word in ("No space", "quota", "too large")):
            raise RunFailed(
                f"{message}\nCheckpoints that were already saved are untouched. Once that is fixed, "
                "the same command goes on."
            ) from error
        raise RunFailed(
            f"Out of memory. Add trainer.accumulate={2 * config.trainer.accumulate}: it splits each batch, "
            "and the run goes on with the same result. trainer.recompute=true does so for long texts. "
            "A smaller trainer.eval_batch_size helps in evaluation."
        ) from error
    except tf.errors.OpError as error:
        lost = (
            tf.errors.UnavailableError,
            tf.errors.DeadlineExceededError,
            tf.errors.AbortedError,
            tf.errors.CancelledError,
        )
        if isinstance(error, lost) and config.strategy.name in ("multi_worker", "tpu"):
            raise Interrupted(
                "Lost contact with another worker. "
                "Start all of them again: the run goes on from its last checkpoint."
            ) from error
        if isinstance(error, tf.errors.DataLossError):
            raise RunFailed(
                f"Prepared features are damaged. Delete {config.cache}/features, and run again."
            ) from error
        raise
