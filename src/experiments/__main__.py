"""`python -m experiments`: Hydra in, exit status out."""

import os
import sys
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import RunMode
from omegaconf import DictConfig

from experiments import composition
from experiments.ending import exit_with_status


def job(composed: DictConfig) -> Any:
    """What Hydra calls: once for a plain command, and once for each job of a sweep."""
    hydra_node = HydraConfig.get()
    if hydra_node.mode == RunMode.MULTIRUN:
        from experiments.sweeps import jobs

        return jobs.run_in_clean_process(composed, hydra_node)
    config = composition.to_config(composed, hydra_node)
    from experiments import runner

    return runner.run_and_print(config)


def register_sweepers() -> None:
    """Hydra's own search for plugins does not see into an editable install."""
    from hydra_plugins.experiments_sweepers import GridSweeper, OptunaSweeper

    for sweeper in (GridSweeper, OptunaSweeper):
        Plugins.instance().register(sweeper)


def main() -> None:
    register_sweepers()
    os.environ["HYDRA_FULL_ERROR"] = "1"  # hands errors to us, instead of printing them and exiting
    arguments = sys.argv[1:]
    with composition.short_errors(arguments):
        sweeping = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(arguments))
        config_name, prepared = composition.prepare(arguments, sweeping=sweeping)
        resolve = ["--resolve"] if "job" in arguments and {"--cfg", "-c"} & set(arguments) else []
        # argparse takes only one unbroken row of overrides, so the flags move to the front.
        overrides = [text for text in prepared if "=" in text and not text.startswith("-")]
        sys.argv[1:] = [*(text for text in prepared if text not in overrides), *resolve, *overrides]
        hydra.main(f"pkg://{composition.CONFIG_MODULE}", config_name, version_base="1.3")(job)()


if __name__ == "__main__":
    exit_with_status(main)
