"""TensorFlow for modules that are imported to check a command, which must not wait for it."""

from typing import Any, TypeAlias

Tensor: TypeAlias = Any


class _LazyTensorFlow:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # tools that inspect a module's names ask for these
            raise AttributeError(name)
        from experiments.core.backend import tf

        return getattr(tf, name)


tf: Any = _LazyTensorFlow()
