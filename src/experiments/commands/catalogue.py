"""The shipped options and keys, read straight from `conf/`: composing them takes Hydra half a second."""

from importlib import resources
from pathlib import Path

import yaml

from experiments.config.method_settings import defaults_of
from experiments.config.schema import flatten
from experiments.core.json_values import JsonObject

CONFIG_MODULE = "experiments.conf"


def _folder() -> Path:
    return Path(str(resources.files(CONFIG_MODULE)))


def _load(path: Path) -> JsonObject:
    return dict(yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)))


def help_text() -> str:
    groups: dict[str, list[str]] = {}
    for path in sorted(_folder().glob("*/*.yaml")):
        groups.setdefault(path.parent.name, []).append(path.stem)
    listed = "".join(f"{group}: {', '.join(options)}\n" for group, options in groups.items())
    return str(_load(_folder() / "hydra/help/experiments.yaml")["template"]).replace(
        "$APP_CONFIG_GROUPS", listed
    )


def preset_for(source: str) -> str | None:
    """The option of `model=` that has this Hub id."""
    sources = {
        path.stem: _load(path).get("model", {}).get("source")
        for path in sorted(_folder().glob("model/*.yaml"))
    }
    return next((name for name, own in sources.items() if own and own.lower() == source.lower()), None)


def method_settings(name: str) -> list[str]:
    """The settings of a built-in method. Empty for any other name."""
    path = _folder() / f"method/{name}.yaml"
    return list(defaults_of(_load(path)["_target_"])) if path.exists() else []


def known_keys() -> set[str]:
    """Those of every option together, and the groups' names."""
    keys = set(flatten(_load(_folder() / "config.yaml")))
    for path in _folder().glob("*/*.yaml"):
        group, values = path.parent.name, _load(path)
        keys |= {group, *flatten(values if group in values or group == "recipe" else {group: values})}
    return {
        key for key in keys if not key.startswith(("suggested", "hydra")) and not key.endswith("defaults")
    }
