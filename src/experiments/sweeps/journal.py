"""Keeps a search's trials as Optuna's journal, in a file that may be in a bucket."""

from collections.abc import Iterable

from optuna.storages.journal import BaseJournalBackend

from experiments.core import storage
from experiments.core.errors import UserError
from experiments.core.json_values import JsonObject
from experiments.runs import migrations


class JournalFile(BaseJournalBackend):
    """Optuna's own file backend appends and locks, and a bucket can do neither."""

    def __init__(self, path: str) -> None:
        self._path, self._logs = path, list[JsonObject]()
        if storage.exists(path):
            try:
                self._logs = migrations.migrated(storage.read_json(path), path)["logs"]
            except (ValueError, KeyError, TypeError) as error:
                raise UserError(
                    f"{path} is damaged. Delete it: the search starts again, and finds its finished runs."
                ) from error

    def read_logs(self, log_number_from: int) -> Iterable[JsonObject]:
        return self._logs[log_number_from:]

    def append_logs(self, logs: list[JsonObject]) -> None:
        self._logs += logs

    def save(self) -> None:
        """A kill loses all of what happened since the last call, and never a part of it."""
        storage.write_json(self._path, {"format": migrations.FORMAT, "logs": self._logs}, durable=True)
