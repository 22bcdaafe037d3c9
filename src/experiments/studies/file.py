"""Reads a study's file.

A value means what it would on the command line. So the file is read as text, and YAML's own types never
come into it: `1e-4` is a number, and `no` and `2024` can be names.
"""

import dataclasses
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import yaml

from experiments.analysis.tuning import TUNING_SEED
from experiments.commands.overrides import TEXT_KEYS, key_of, quoted
from experiments.core import storage
from experiments.core.errors import UserError, suggestion
from experiments.readers import text

PARTS = ("settings", "first", "rows", "columns", "tune", "seeds")
PATH_KEYS = (
    "output_dir",
    "cache_dir",
    "model.vocab",
    *(f"data.{key}" for key in ("path", "train", "eval", "test", "unlabelled")),
)
MAYBE_PATH_KEYS = ("model.source", "task.ranker", "task.labels")
NOT_IN_A_STUDY = ("mode", "run", "like", "fresh")
ONLY_COLUMN = "Score"
MAX_BYTES = 1_000_000
MAX_ITEMS = 1000  # in one value, which aliases could otherwise blow up


class Value(NamedTuple):
    text: str  # as on the command line
    line: int


Settings = Mapping[str, Value]
Tuning = Mapping[str, Sequence[Value]]


@dataclass(frozen=True)
class Part:
    """A row, a column, or a run that others start from."""

    line: int
    settings: Settings = dataclasses.field(default_factory=dict)
    tune: Tuning = dataclasses.field(default_factory=dict)


@dataclass(frozen=True)
class Study:
    path: str
    settings: Settings
    first: Mapping[str, Part]
    rows: Mapping[str, Part]
    columns: Mapping[str, Part]
    tune: Tuning
    seeds: Sequence[int]  # none means the one in the settings

    def tuning_of(self, row: Part, column: Part) -> Tuning:
        """A row or a column may try values of its own, or fix a key."""
        tried = {**self.tune, **column.tune, **row.tune}
        return {
            key: values
            for key, values in tried.items()
            if key not in row.settings and key not in column.settings
        }

    @property
    def size(self) -> int:
        """In jobs. Very many cells are counted without their tuning, which would take long."""
        cells = len(self.rows) * len(self.columns)
        tunings = (
            self.tuning_of(row, column) for row in self.rows.values() for column in self.columns.values()
        )
        trials = sum(math.prod(map(len, each.values())) for each in tunings if each) if cells < 100_000 else 0
        return len(self.first) + trials + cells * max(1, len(self.seeds))


def read(path: str) -> Study:
    if not storage.exists(path) or storage.is_folder(path):
        raise UserError(f"There is no study {path}.")
    if storage.stamp(path)[0] > MAX_BYTES:
        raise UserError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes.")
    content = text.whole_text(path, "utf-8")
    try:
        root = yaml.compose(content, yaml.SafeLoader)
        return _Reading(path).study(root)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        has_tab = "\t" in "".join(content.splitlines()[line : line + 1])
        cause = (
            "YAML takes spaces here, and not a tab"
            if has_tab
            else f"this is not valid YAML ({error.problem})"
        )
        raise UserError(f"{path}, line {line + 1}: {cause}.") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{path}: this is not valid YAML, or is nested too deeply.") from error


class _Reading:
    def __init__(self, path: str) -> None:
        self._path = path

    def _error(self, node: yaml.Node, message: str) -> UserError:
        return UserError(f"{self._path}, line {node.start_mark.line + 1}: {message}")

    def study(self, root: yaml.Node | None) -> Study:
        found = {}
        for name, key, node in self._items(root):
            if name not in PARTS:
                raise self._error(
                    key,
                    f"{name} is not a part of a study.{suggestion(name, PARTS)} The parts are "
                    f"{', '.join(PARTS)}.",
                )
            found[name] = node
        first, rows, columns = (self._parts(found.get(name)) for name in ("first", "rows", "columns"))
        if not rows:
            raise UserError(
                f"{self._path} has no rows. Write `rows:`, and below it a name and settings for each."
            )
        settings = dict(self._settings(found.get("settings")))
        tune = self._tuning(found.get("tune"))
        return Study(
            self._path,
            settings,
            first,
            rows,
            columns or {ONLY_COLUMN: Part(1)},
            tune,
            self._seeds(found.get("seeds")),
        )

    def _items(self, node: yaml.Node | None) -> list[tuple[str, yaml.Node, yaml.Node]]:
        if node is None or (isinstance(node, yaml.ScalarNode) and node.tag.endswith(":null")):
            return []
        if not isinstance(node, yaml.MappingNode):
            raise self._error(node, "expected names with their values, as in {tuning: lora}.")
        merged: dict[str, tuple[str, yaml.Node, yaml.Node]] = {}
        own: dict[str, tuple[str, yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key, "a name must be plain text.")
            if key.tag.endswith(":merge"):
                for other in reversed(value.value) if isinstance(value, yaml.SequenceNode) else [value]:
                    merged |= {item[0]: item for item in self._items(other)}
            elif key.value in own:
                raise self._error(
                    key, f"{key.value} is there twice, also on line {own[key.value][1].start_mark.line + 1}."
                )
            else:
                own[key.value] = key.value, key, value
        return list((merged | own).values())

    def _parts(self, node: yaml.Node | None) -> dict[str, Part]:
        parts = {}
        for name, key, own in self._items(node):
            tune = next((value for each, _, value in self._items(own) if each == "tune"), None)
            parts[name] = Part(
                key.start_mark.line + 1, dict(self._settings(own, without="tune")), self._tuning(tune)
            )
        return parts

    def _settings(self, node: yaml.Node | None, without: str = "") -> Iterator[tuple[str, Value]]:
        return ((name, self._value(name, value)) for name, value in self._flat(node, without))

    def _flat(self, node: yaml.Node | None, without: str = "") -> Iterator[tuple[str, yaml.Node]]:
        """`optimizer: {lr: 1e-4}` means `optimizer.lr: 1e-4`."""
        for name, key, value in self._items(node):
            if "=" in name or key_of(name) in NOT_IN_A_STUDY:
                cause = (
                    "Write key: value." if "=" in name else "A study trains, and finds its runs by itself."
                )
                raise self._error(key, f"{name} is not a setting of a study. {cause}")
            if isinstance(value, yaml.MappingNode) and "." not in name and name != without:
                yield from ((f"{name}.{inner}", own) for inner, _, own in self._items(value))
            elif name != without:
                yield name, value

    def _tuning(self, node: yaml.Node | None) -> Tuning:
        found = {}
        for name, values in self._flat(node):
            if not (isinstance(values, yaml.SequenceNode) and values.value) or name == "seed":
                raise self._error(
                    values, f"to tune a key other than the seed, list its values, as in {name}: [1e-4, 3e-4]."
                )
            found[name] = [self._value(name, each) for each in values.value]
        return found

    def _seeds(self, node: yaml.Node | None) -> list[int]:
        if node is None:
            return []
        texts = [str(each.value) for each in node.value] if isinstance(node, yaml.SequenceNode) else [""]
        seeds = [int(each) for each in texts if each.isdecimal()]
        if not seeds or len(set(seeds)) < len(texts) or TUNING_SEED in seeds:
            raise self._error(
                node,
                "seeds must be a list of different whole numbers, such as [1, 2, 3]. "
                f"{TUNING_SEED} is kept for tuning.",
            )
        return seeds

    def _value(self, key: str, node: yaml.Node) -> Value:
        budget = iter(range(MAX_ITEMS))

        def spelled(inner: yaml.Node) -> str:
            if next(budget, None) is None:
                raise self._error(node, f"{key} has more than the limit of {MAX_ITEMS:,} items.")
            if isinstance(inner, yaml.SequenceNode):
                return f"[{','.join(map(spelled, inner.value))}]"
            if isinstance(inner, yaml.MappingNode):
                return "{" + ",".join(f"{name}:{spelled(own)}" for name, _, own in self._items(inner)) + "}"
            return self._scalar(key_of(key), inner)

        return Value(spelled(node), node.start_mark.line + 1)

    def _scalar(self, key: str, node: yaml.Node) -> str:
        value = str(node.value)
        if node.tag.endswith(":null"):
            return "null"
        if value.startswith("${run:"):
            return value
        beside = os.path.join(os.path.dirname(os.path.abspath(self._path)), os.path.expanduser(value))
        is_path = key in PATH_KEYS or (key in MAYBE_PATH_KEYS and storage.exists(beside))
        if is_path and not storage.is_remote(value):
            value = os.path.normpath(beside)
        is_plain = re.fullmatch(r"[\w.+-]+", value, re.ASCII) and key not in TEXT_KEYS
        return value if is_plain else quoted(value)
