"""What makes two commands the same run."""

import dataclasses
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from experiments.config.roles import VARIANT, settings_of, values_with
from experiments.config.schema import Config, flatten
from experiments.core import fingerprints, source_code
from experiments.core.json_values import Json, JsonObject
from experiments.runs.folder import Run

SECTIONS = ("task", "model", "optimizer", "schedule", "tuning", "data", "trainer")


@dataclass(frozen=True)
class Identity:
    settings: JsonObject
    data: dict[str, str]  # a fingerprint for each split
    weights: str
    variant: JsonObject  # may change while a run is unfinished; tells finished ones apart
    users_code: str | None  # a fingerprint of the modules that settings name by their paths, if there are any
    tokenizer: str | None  # a fingerprint of all its rules. `weights` covers only its vocabulary
    files: dict[str, str]  # a fingerprint for each path of the data, to say which one has changed
    partition: str = ""  # how rows were held out, if that differs from how format 2 did. `data` covers it

    @classmethod
    def of(
        cls,
        config: Config,
        data: Mapping[str, str],
        weights: str,
        tokenizer: str | None,
        files: Mapping[str, str],
        partition: str,
    ) -> Self:
        values = flatten(config.as_dict())
        settings = {each.key: values[each.key] for each in settings_of(config) if each.counts}
        if config.trainer.steps is not None:
            del settings["trainer.epochs"]
        variant = values_with(VARIANT, config)
        users_code = source_code.of_users_modules(config.users_modules) if config.users_modules else None
        return cls(settings, dict(data), weights, variant, users_code, tokenizer, dict(files), partition)

    @classmethod
    def stored(cls, run: Run) -> Self:
        return cls.from_json(run.read("identity.json"))

    @classmethod
    def from_json(cls, record: Mapping[str, Json]) -> Self:
        return cls(**{field.name: record[field.name] for field in dataclasses.fields(cls)})

    @property
    def digest(self) -> str:
        return fingerprints.of_value([self.settings, self.data, self.weights])

    @property
    def code(self) -> str:
        """A fingerprint of all the code that would make this run now."""
        return fingerprints.of_value([source_code.of_packages(), self.users_code])

    def has_inputs_of(self, other: Self) -> bool:
        return (self.data, self.weights) == (other.data, other.weights)

    def changed_files(self, now: Mapping[str, str]) -> list[str]:
        """The paths that the run did not read as they are now. Format 1 cannot tell, and names all."""
        return [path for path, fingerprint in now.items() if fingerprint not in self.files.values()]

    def differences(self, stored: Self) -> dict[str, str]:
        """By key, in words."""
        found = {
            key: f"{key}={self.settings.get(key)} (the run has {stored.settings.get(key)})"
            for key in self.settings | stored.settings
            if self.settings.get(key) != stored.settings.get(key)
        }
        if self.weights != stored.weights:
            found["model.source"] = "the content of model.source"
        elif stored.tokenizer not in (None, self.tokenizer):
            found["model.source"] = "the tokenizer of model.source"
        changed = [name for name in self.data | stored.data if self.data.get(name) != stored.data.get(name)]
        if changed and not any(key.startswith(("data.", "task.")) for key in found):
            found["data"] = (
                f"the content of the data ({', '.join(stored.changed_files(self.files) or changed)})"
            )
        return found


def record_identity(run: Run, config: Config, identity: Identity) -> None:
    """Also stores every setting, flat, so that hundreds of runs can be compared without parsing YAML."""
    created = run.read_if_sound("identity.json").get("created", time.time())
    run.write(
        "identity.json",
        {"created": created, **vars(identity), "config": comparable_settings(config), "typed": config.typed},
    )


def comparable_settings(config: Config) -> JsonObject:
    values = flatten(config.as_dict())
    kept = {
        key: value
        for key, value in values.items()
        if key in ("seed", "tag") or (key.split(".")[0] in (*SECTIONS, "strategy") and "_target_" not in key)
    }
    hidden = ("model.kind", "strategy.name", "tuning.method", "data.download")
    return config.choices | {key: value for key, value in kept.items() if key not in hidden}
