"""Makes Hydra's grammar take paths and column names as they were typed."""

import os
import re
import shlex
from collections.abc import Iterable

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import OverrideParseException

FILE_LIST_KEYS = {"data.train", "data.eval", "data.test", "data.unlabelled"}
TEXT_KEYS = FILE_LIST_KEYS | {
    *("data.columns", "data.group", "data.time", "data.delimiter", "task.sentence"),
    *("run", "like", "output", "output_dir", "cache_dir", "predictions", "tag", "data.path", "data.sheet"),
    *("model.source", "task.ranker", "model.revision", "model.vocab", "strategy.address"),
    *(
        "task.text",
        "task.text_pair",
        "task.label",
        "task.id",
        "task.labels",
        "task.no_class",
        "task.separator",
    ),
    *("task.tokens", "task.tags", "task.source_lang", "task.target_lang"),
}


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def without_interpolation(text: str) -> str:
    """Escapes `${`, which OmegaConf would otherwise resolve."""
    return re.sub(r"(\\*)\$\{", lambda match: match[1] * 2 + r"\${", text)


def protect(override: str, *, sweeping: bool) -> str:
    """The override with its value quoted, if that is a path or a name."""
    head, _, value = override.partition("=")
    key = key_of(override)
    if not value or value == "null" or (value[0] in "'\"" and value[-1] == value[0] and len(value) > 1):
        return override
    if key not in TEXT_KEYS and not (key.startswith("task.") and _is_rejected(override)):
        return override
    is_list = value[0] + value[-1] == "[]"
    if (key == "data.columns" and (is_list or not sweeping)) or (
        key in ("task.label", "task.labels", "task.text") and is_list and "," in value
    ):
        lists = re.split(r"(?<=\]),(?=\[)", value) if sweeping else [value]
        return f"{head}=" + ",".join(f"[{_each_quoted(each[1:-1] if is_list else each)}]" for each in lists)
    if not os.path.exists(os.path.expanduser(value)):
        if key in FILE_LIST_KEYS and is_list:
            return f"{head}=[{_each_quoted(value[1:-1])}]"
        if sweeping and value != ",":
            return f"{head}={_each_quoted(value)}"
    return f"{head}={quoted(value)}"


def as_typed(overrides: Iterable[str]) -> str:
    """A shell command's arguments, without the quotes that `protect` would put back."""

    def plain(override: str) -> str:
        parts = re.fullmatch(r"([^=]+)='([^'\\]+)'", override)
        bare = f"{parts[1]}={parts[2]}" if parts else override
        return bare if protect(bare, sweeping=False) == override else override

    return shlex.join(map(plain, overrides))


def quoted(text: str) -> str:
    return QuotedString(without_interpolation(text), Quote.single).with_quotes()


def _each_quoted(values: str) -> str:
    items = [item.strip() for item in values.split(",")]
    return ",".join(item if item == "null" else quoted(item.strip("'\"")) for item in items)


def _is_rejected(override: str) -> bool:
    try:
        OverridesParser.create().parse_override(override)
    except OverrideParseException:
        return True
    return False
