"""The trials of a search that the first release began. It knew a search by its command, as typed."""

from collections.abc import Iterator, Mapping, Sequence

from experiments.commands.overrides import key_of
from experiments.config.roles import Role, keys_with
from experiments.config.schema import Config
from experiments.core import fingerprints, storage
from experiments.core.errors import RunFailed
from experiments.core.json_values import JsonObject
from experiments.runs.folder import Run
from experiments.runs.identity import Identity
from experiments.sweeps.jobs import Outcome


def key(config: Config, fixed: Sequence[str], space: Mapping[str, object], seed: int, prune: bool) -> str:
    idle = keys_with(Role.INCIDENTAL, config) + keys_with(Role.VARIANT, config)
    left_out = [key for key in idle if not key.startswith("strategy.")]
    bearing = sorted(text for text in fixed if key_of(text) not in left_out)
    return fingerprints.of_value([bearing, {name: repr(each) for name, each in space.items()}, seed, prune])[
        :12
    ]


def trials(
    output_dir: str, key: str, expected: Sequence[Identity]
) -> Iterator[tuple[JsonObject, Outcome | None]]:
    """Each with how it ended, or None if it must still be run. Those that ran on other data are left out."""
    path = storage.join(output_dir, ".searches", key, "trials.json")
    for trial in storage.read_json(path)["trials"] if storage.exists(path) else []:
        # The outputs may have been moved since.
        run = Run(storage.join(output_dir, *trial["run"].split("/")[-2:])) if trial.get("run") else None
        if not (run and run.exists()):
            yield trial, None
        elif any(Identity.stored(run).has_inputs_of(each) for each in expected):
            status = RunFailed.exit_status if trial["state"] == "failed" else 0
            yield trial, Outcome("", status, run.path, trial.get("message", ""))
