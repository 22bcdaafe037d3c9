"""An ONNX Runtime session that keeps to the process's cores, and works after a fork."""

import ctypes
import os
import weakref
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from experiments.core.concurrency import map_in_threads, usable_cores

_sessions: "weakref.WeakSet[OnnxSession]" = weakref.WeakSet()


class OnnxSession:
    def __init__(self, model: bytes) -> None:
        self._model = model
        self.inputs = [value.name for value in self._session.get_inputs()]
        self._outputs = [value.name for value in self._session.get_outputs()]
        _sessions.add(self)

    @cached_property
    def _session(self) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        # Left to choose, it starts a thread for each of the machine's cores, and pins it there.
        options.intra_op_num_threads = usable_cores()
        # A thread that spins while it waits takes its core from the tokenizer, the server and other batches.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return onnxruntime.InferenceSession(self._model, options, providers=["CPUExecutionProvider"])

    def run(self, batches: Iterable[Mapping[str, np.ndarray]]) -> Iterator[dict[str, np.ndarray]]:
        """The outputs for each batch of integer inputs, in order."""
        session = self._session

        def outputs(batch: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
            values = session.run(None, {name: batch[name].astype(np.int64) for name in self.inputs})
            return dict(zip(self._outputs, values, strict=True))

        return map_in_threads(outputs, batches, usable_cores())


def _forget_sessions() -> None:
    """A child has none of its parent's threads. It opens sessions anew, and must never free the parent's:
    that would wait for those threads for ever."""
    for session in _sessions:
        if inherited := vars(session).pop("_session", None):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


os.register_at_fork(after_in_child=_forget_sessions)
