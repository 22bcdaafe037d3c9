"""The declared type of a key, found without composing a config or importing a task."""

import dataclasses
import functools
import importlib
from typing import Any, Union

from experiments.config import names, schema
from experiments.core import source_code


def type_of(key: str) -> Any:
    """The union of None and the key's type in every section or built-in task that has it."""
    section, _, name = key.rpartition(".")
    classes = _task_settings() if section == "task" else schema.SECTIONS.get(section, ())
    types = [field.type for cls in classes for field in dataclasses.fields(cls) if field.name == name]
    return Union[None, *types]


@functools.cache
def _task_settings() -> list[type]:
    """Read from each task's `settings.py`, which is much quicker to import than the task."""
    modules = [f"experiments.tasks.{task}.settings" for task in names.built_in_modules("task._target_")]
    present = [name for name in modules if source_code.file_of(name)]
    members = (member for name in present for member in vars(importlib.import_module(name)).values())
    return [member for member in members if isinstance(member, type) and dataclasses.is_dataclass(member)]
