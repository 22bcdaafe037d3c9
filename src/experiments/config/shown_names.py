"""The names under which tables show a run's task, optimizer, schedule, tuning and strategy."""

from collections.abc import Mapping, Sequence
from importlib import resources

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
        is_built_in = (resources.files("experiments.conf") / group / f"{choices.get(group)}.yaml").is_file()
        if value != choices.get(group) and (key in typed or (name == "_target_" and is_built_in)):
            shown[group] = value
    return shown | ({TASK_OPTION: choices["task"]} if "task" in shown else {})
