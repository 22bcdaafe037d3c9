"""Our sweepers as Hydra plugins. Hydra imports this at every start, so it imports nothing early."""

from collections.abc import Mapping
from typing import Any

from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class GridSweeper(Sweeper):
    def __init__(self, params: Mapping[str, object] | None, plan: bool, **settings: object) -> None:
        self.params = params or {}
        self.only_plans = plan
        self.settings = settings

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        from experiments.sweeps.launching import Launching

        self.launching = Launching(hydra_context, task_function, config)

    def with_params(self, arguments: list[str]) -> list[str]:
        """The command line wins over a config file."""
        from experiments.commands.overrides import key_of, protect

        given = set(map(key_of, arguments))
        own = [f"{key}={value}" for key, value in self.params.items() if key_of(key) not in given]
        return [*(protect(text, sweeping=True) for text in own), *arguments]

    def sweep(self, arguments: list[str]) -> Any:
        from experiments.sweeps import grid

        return grid.sweep(self.launching, self.with_params(arguments), self.only_plans)


class OptunaSweeper(GridSweeper):
    def sweep(self, arguments: list[str]) -> Any:
        from experiments.sweeps import search

        return search.search(self.launching, self.with_params(arguments), self.settings, self.only_plans)
