"""Imports TensorFlow quietly and with Keras 2. Everything else takes `tf` and `keras` from here.

Importing this module takes seconds, so whatever can fail on a user's mistake runs before it.
"""

import gc
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["as_written", "keras", "quietly", "tf"]

os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
VERBOSE = os.environ["TF_CPP_MIN_LOG_LEVEL"] != "3"


@contextmanager
def quietly() -> Iterator[None]:
    """Drops what native code writes to standard error; part of it heeds no log level."""
    if VERBOSE:
        yield
        return
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere, warnings.catch_warnings(action="ignore"):
            os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


# The import makes a million objects that all stay alive; looking for garbage among them is wasted.
gc.disable()
# TensorFlow Lite imports JAX if it is installed, which costs a second and loads a second XLA.
_hides_jax = sys.modules.setdefault("jax", None) is None  # type: ignore[arg-type]
try:
    with quietly():
        import tensorflow as tf
        import tf_keras as keras
finally:
    if _hides_jax:
        del sys.modules["jax"]
    gc.freeze()
    gc.enable()

if not VERBOSE:
    tf.get_logger().setLevel(logging.CRITICAL)
    logging.getLogger("absl").setLevel(logging.ERROR)

# Marks a function, and all that it calls, as having no control flow on tensors. Rewriting such code
# for graphs would add seconds to every start.
as_written = tf.autograph.experimental.do_not_convert

# These rewrites depend on the loop around a step, and would make the two loops round differently.
tf.config.optimizer.set_experimental_options({"constant_folding": False, "arithmetic_optimization": False})
