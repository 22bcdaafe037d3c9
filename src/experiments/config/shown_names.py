"""The names under which tables show a run's task, optimizer, schedule, tuning and strategy."""

import functools
from collections.abc import Mapping, Sequence
from importlib import resources

import yaml

from experiments.core.json_values import Json, JsonObject

TASK_OPTION = "task.option"  # the option that a task of the user's own took the place of


def replaced_options(
    choices: Mapping[str, Json], implied: Mapping[str, Json], typed: Sequence[str]
) -> JsonObject:
    """What to show for each group whose option no longer says what is used, as after `optimizer._target_=`.

    `implied` has the values of the keys that an option sets.
    """
    shown = {}
    for key, value in implied.items():
        group, _, name = key.partition(".")
        option = choices.get(group)
        target = _built_in_target(group, option) if name == "_target_" else None
        if value != (target or option) and (target or key in typed):
            shown[group] = value
    return shown | ({TASK_OPTION: choices["task"]} if "task" in shown else {})


@functools.cache
def _built_in_target(group: str, option: str | None) -> str | None:
    file = resources.files("experiments.conf") / group / f"{option}.yaml"
    values: JsonObject = yaml.safe_load(file.read_bytes()) if file.is_file() else {}
    target: str | None = values.get(group, values).get("_target_")
    return target
