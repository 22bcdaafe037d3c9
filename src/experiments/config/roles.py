"""What a setting is to a run. Its type in the schema says so, and one without a role counts as it stands."""

import dataclasses
import enum
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple, TypeVar

T = TypeVar("T")


class Role(enum.Enum):
    INPUT = "It names files. A run is known by what is in them, and not by where they are."
    INCIDENTAL = "It is a place to write, logging, or a way of computing the same result."
    VARIANT = "It may change while a run is unfinished, and tells finished runs apart."
    PER_COMMAND = "It belongs to one command, and is never taken over from a run."
    LENGTH = "It may grow, which extends the run."
    ADDED = "It came with a later release, so it counts only where it differs from its default."
    AFTER_FEATURES = "It bears on neither the rows nor their features, so the cache holds for any value."


Input = Annotated[T, Role.INPUT]
Incidental = Annotated[T, Role.INCIDENTAL]
Variant = Annotated[T, Role.VARIANT]
PerCommand = Annotated[T, Role.PER_COMMAND]
Length = Annotated[T, Role.LENGTH]
Added = Annotated[T, Role.ADDED]
AfterFeatures = Annotated[T, Role.AFTER_FEATURES]


@dataclasses.dataclass(frozen=True)
class Replaces:
    """Of keys that say one thing in different ways, the one that a command gives is in force."""

    keys: tuple[str, ...]


class Setting(NamedTuple):
    key: str
    marks: tuple[object, ...]  # its roles, and what it replaces
    is_default: bool

    @property
    def counts(self) -> bool:
        """Whether its value is part of what a run is known by."""
        idle = (Role.INPUT, Role.INCIDENTAL, Role.VARIANT, Role.PER_COMMAND)
        is_unset = Role.ADDED in self.marks and self.is_default
        return not (is_unset or any(role in self.marks for role in idle))


def settings_of(section: Any, prefix: str = "", marks: tuple[object, ...] = ()) -> Iterator[Setting]:
    """Those of a config, and of the sections in it."""
    for field in dataclasses.fields(section):
        own = getattr(field.type, "__metadata__", ())
        value = getattr(section, field.name)
        if dataclasses.is_dataclass(value) and not prefix:
            yield from settings_of(value, f"{field.name}.", own)
        else:
            yield Setting(prefix + field.name, (*marks, *own), value == field.default)


def keys_with(role: Role, config: Any) -> list[str]:
    return [setting.key for setting in settings_of(config) if role in setting.marks]
