"""`-m key=a,b other=c,d`: every combination."""

import itertools
import math
from collections.abc import Sequence

from hydra.core.override_parser.types import Override

from experiments.commands.overrides import as_typed
from experiments.core.console import log
from experiments.core.errors import UserError
from experiments.sweeps import planning
from experiments.sweeps.jobs import Outcome
from experiments.sweeps.launching import Launching, conclude, refuse_too_many


def alternatives(override: Override) -> list[str]:
    if not override.is_sweep_override():
        return [str(override.input_line)]
    if not override.is_discrete_sweep():
        raise UserError(
            f"{override.input_line} is an interval, which needs a search. Add hydra/sweeper=optuna."
        )
    return [f"{override.get_key_element()}={value}" for value in override.sweep_string_iterator()]


def sweep(launching: Launching, arguments: Sequence[str], only_plans: bool) -> list[Outcome]:
    choices = list(map(alternatives, launching.parse(arguments)))
    refuse_too_many(math.prod(map(len, choices)), "The sweep")
    batch = list(itertools.product(*choices))
    configs = list(map(launching.config, batch))  # a mistake in the last job must not wait for the first
    checked = [launching.check(config) for config in configs if config.needs.plans_run]
    if only_plans:
        if len(checked) < len(batch):
            raise UserError("--plan is for jobs that train.")
        varied = [[text for text, own in zip(job, choices, strict=True) if own[1:]] or job for job in batch]
        jobs = [
            planning.PlannedJob(as_typed(name), job.run, None if job.is_done else job.config)
            for name, job in zip(varied, checked, strict=True)
        ]
        print(planning.as_text(jobs, launching.checker))
        return []
    work = [0.0 if job.is_done else launching.checker.work(job.config) for job in checked]
    log.info("Sweeping over %d jobs.", len(batch))
    outcomes = launching.launch(batch, work if len(work) == len(batch) else [1.0] * len(batch))
    conclude(outcomes)
    return outcomes
