"""The keys of `task=squad`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from experiments.config.roles import AfterFeatures
from experiments.tasks.qa.settings import WindowSettings


@dataclass(frozen=True, kw_only=True)
class SquadSettings(WindowSettings):
    version: AfterFeatures[Literal["1.1", "2.0"] | float | None]
    """SQuAD 1.1 or 2.0. By default the data decides, and the Hub gives 1.1."""

    def problems(self) -> Iterator[str]:
        yield from super().problems()
        if self.version is not None and float(self.version) not in (1.1, 2.0):
            yield f"task.version={self.version}: should be 1.1 or 2.0."
