"""Remembers which run a job is, since finding that out takes a third of a second for each."""

import functools
import os
from collections.abc import Sequence
from contextlib import suppress
from importlib import resources
from pathlib import Path

from experiments.commands.catalogue import CONFIG_MODULE
from experiments.core import fingerprints, source_code, storage
from experiments.core.fingerprints import Damaged
from experiments.core.json_values import JsonObject
from experiments.runs.folder import Run
from experiments.sweeps.planning import Checked


@functools.cache
def _version() -> list[str]:
    files = sorted(Path(str(resources.files(CONFIG_MODULE))).rglob("*.yaml"))
    return [source_code.of_packages(), fingerprints.of_bytes(b"".join(file.read_bytes() for file in files))]


class KnownRuns:
    """An entry holds while our code is the same, and nothing that the job reads has been saved again."""

    def __init__(self, cache: str, study: str) -> None:
        self._path = storage.join(
            cache, "remembered-values", fingerprints.of_value([study, os.getcwd(), _version()])
        )
        self._entries: JsonObject = {}
        with suppress(FileNotFoundError, Damaged):
            self._entries = fingerprints.read_checked(self._path)
        self._stamp = functools.cache(
            lambda pattern: list(map(fingerprints.of_stamp, storage.matching(pattern)))
        )

    def finished(self, overrides: Sequence[str]) -> Run | None:
        entry = self._entries.get(fingerprints.of_value(overrides))
        if not entry or any(self._stamp(path) != stamp for path, stamp in entry["inputs"].items()):
            return None
        run = Run(entry["run"])
        is_same = (
            run.exists()
            and run.is_finished
            and fingerprints.of_stamp(run.file("identity.json")) == entry["identity"]
        )
        return run if is_same else None

    def remember(self, overrides: Sequence[str], job: Checked, run: Run) -> None:
        if job.config.users_modules:  # their code is not among the stamps
            return
        data = job.config.data
        named = [
            data.path,
            *(data.train or ()),
            *(data.eval or ()),
            *(data.test or ()),
            *(data.unlabelled or ()),
        ]
        self._entries[fingerprints.of_value(overrides)] = {
            "run": run.path,
            "identity": fingerprints.of_stamp(run.file("identity.json")),
            "inputs": {path: self._stamp(path) for path in filter(None, [*named, *job.inputs])},
        }

    def save(self) -> None:
        fingerprints.write_checked(self._path, self._entries)
