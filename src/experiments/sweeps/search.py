"""`-m hydra/sweeper=optuna`: a search that prunes poor trials, and that the same command resumes."""

import itertools
import json
import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import optuna
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from optuna import distributions
from optuna.trial import FrozenTrial, TrialState

from experiments.commands.overrides import as_typed
from experiments.config.schema import Count, Section, Seed
from experiments.config.validation import validate_section
from experiments.core import fingerprints, storage
from experiments.core.console import log
from experiments.core.errors import Interrupted, RunFailed, UserError
from experiments.core.json_values import Json, JsonObject
from experiments.core.lease import Lease
from experiments.core.metrics import Metric
from experiments.runs.folder import Run
from experiments.sweeps import format_1_search, planning
from experiments.sweeps.grid import alternatives
from experiments.sweeps.jobs import Outcome
from experiments.sweeps.journal import JournalFile
from experiments.sweeps.launching import Launching, conclude

NEVER_BEHIND = -1e9
STUDY = "search"
STATES = {"finished": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


@dataclass(frozen=True, kw_only=True)
class SearchSettings(Section):
    n_trials: Count
    n_jobs: Count
    seed: Seed
    prune: bool
    startup_trials: Count


def _distribution(override: Override) -> distributions.BaseDistribution:
    sweep = override.value()
    if isinstance(sweep, IntervalSweep):
        kind: Callable[..., distributions.BaseDistribution] = (
            distributions.IntDistribution if isinstance(sweep.start, int) else distributions.FloatDistribution
        )
        try:
            return kind(sweep.start, sweep.end, log="log" in sweep.tags)
        except ValueError as error:
            raise UserError(f"{override.input_line}: {error}") from error
    if isinstance(sweep, RangeSweep) and isinstance(steps := sweep.range(), range) and steps.step > 0:
        return distributions.IntDistribution(steps.start, steps[-1], step=steps.step)
    return distributions.CategoricalDistribution([text.partition("=")[2] for text in alternatives(override)])


def _covering_points(space: Mapping[str, distributions.BaseDistribution]) -> Iterator[JsonObject]:
    """Fixed points that between them hold every choice, and so every file that the search can read."""
    values = {
        key: getattr(each, "choices", None) or [vars(each)["low"]] for key, each in sorted(space.items())
    }
    for index in range(max(map(len, values.values()))):
        yield {key: own[index % len(own)] for key, own in values.items()}


def _gains(run: Run) -> list[float]:
    """A trial's best score so far at each evaluation, signed so that more is better."""
    result = run.result()
    scores = [each[result["metric"]] for each in run.read("history.json")["eval"] if result["metric"] in each]
    if not scores:
        raise UserError("A search needs a score. Give it a validation set, or trainer.metric=train_loss.")
    metric = Metric[Json](result["metric"], None, result["lower_is_better"])
    return [max(gain, NEVER_BEHIND) for gain in itertools.accumulate(map(metric.gain, scores), max)]


class Search:
    """A search is known by its space and by what determines its runs, such as the content of their data."""

    def __init__(self, launching: Launching, arguments: Sequence[str], settings: SearchSettings) -> None:
        overrides = launching.parse(arguments)
        self._launching, self._settings = launching, settings
        self._fixed = [str(each.input_line) for each in overrides if not each.is_sweep_override()]
        self._space = {
            each.get_key_element(): _distribution(each) for each in overrides if each.is_sweep_override()
        }
        if not self._space:
            raise UserError(
                "There is nothing to search. Add, say, 'optimizer.lr=tag(log,interval(1e-5,1e-3))'."
            )
        configs = [launching.config(self._overrides(point)) for point in _covering_points(self._space)]
        if not configs[0].needs.trains or configs[0].fresh:
            raise UserError("A search trains, and always resumes. For a new one, pass tag=NAME.")
        self._config = configs[0]
        self._output_dir = configs[0].output_dir
        self._identities = [launching.check(config).identity for config in configs]
        space = {name: distributions.distribution_to_json(each) for name, each in self._space.items()}
        key = [
            [(each.digest, each.users_code, each.tokenizer) for each in self._identities],
            space,
            settings.seed,
            settings.prune,
        ]
        self.folder = storage.join(self._output_dir, ".searches", fingerprints.of_value(key)[:12])

    def _overrides(self, params: Mapping[str, Json]) -> list[str]:
        return [*self._fixed, *(f"{key}={value}" for key, value in params.items())]

    def plan(self) -> str:
        """A trial's values depend on those before it, so all are taken to be as large as the first."""
        self._open()
        runs = [Run(each.run) for each in self.outcomes() if each.run and Run(each.run).exists()]
        jobs = [planning.PlannedJob(f"trial {number}", run, None) for number, run in enumerate(runs, 1)]
        rest = range(len(jobs) + 1, self._settings.n_trials + 1)
        jobs += [planning.PlannedJob(f"trial {number}", None, self._config) for number in rest]
        return planning.as_text(jobs, self._launching.checker)

    def _open(self) -> None:
        self._journal = JournalFile(storage.join(self.folder, "journal.json"))
        self._storage = optuna.storages.JournalStorage(self._journal)
        self._study = optuna.create_study(
            storage=self._storage, study_name=STUDY, direction="maximize", load_if_exists=True
        )
        if not self._study.trials:
            self._take_over_from_format_1()

    def run(self) -> None:
        self._open()
        if begun := len(self._study.trials):
            log.info("Resuming a search that has begun %d trials.", begun)
        while batch := self._next_batch():
            self._journal.save()
            outcomes = self._launching.launch(
                [self._overrides(trial.params) + trial.user_attrs["pruning"] for trial in batch],
                [1.0] * (len(batch) + max(0, self._settings.n_trials - len(self._study.trials))),
            )
            for trial, outcome in zip(batch, outcomes, strict=True):
                if outcome.status in (0, RunFailed.exit_status):
                    self._end(trial.number, outcome)
            self._journal.save()
            if mistakes := [each.message for each in outcomes if each.status == UserError.exit_status]:
                raise UserError(f"The search stops at a mistake that is not a matter of luck: {mistakes[0]}")
            if self._trials(TrialState.RUNNING):
                raise Interrupted("The search was interrupted. The same command goes on with it.")
        self._journal.save()

    def _trials(self, *states: TrialState) -> list[FrozenTrial]:
        return self._study.get_trials(states=states)

    def _next_batch(self) -> list[FrozenTrial]:
        """Trials that were cut short come first."""
        if not self._trials(TrialState.RUNNING):
            begun, settings = len(self._study.trials), self._settings
            for number in range(begun, min(settings.n_trials, begun + settings.n_jobs)):
                # Seeded by the trial's number, so that a resumed search proposes what an unbroken one would.
                self._study.sampler = optuna.samplers.TPESampler(
                    seed=settings.seed * 100_003 % 2**31 + number, n_startup_trials=settings.startup_trials
                )
                self._study.ask(self._space).set_user_attr("pruning", self._pruning())
        return self._trials(TrialState.RUNNING)

    def _pruning(self) -> list[str]:
        """The override that has a trial stop when it is behind the median of the finished ones."""
        curves = [list(trial.intermediate_values.values()) for trial in self._trials(TrialState.COMPLETE)]
        if not self._settings.prune or len(curves) < self._settings.startup_trials:
            return []
        medians = [
            statistics.median(curve[min(i, len(curve) - 1)] for curve in curves)
            for i in range(max(map(len, curves)))
        ]
        early = len(medians) // 3  # during the warm-up, the rate that ends best is often behind
        medians[:early] = [NEVER_BEHIND] * early
        return [f"trainer.prune_below={json.dumps(medians).replace(' ', '')}"]

    def _end(self, number: int, outcome: Outcome) -> None:
        """Keeps all that the closing lines need, so that they do not depend on where the runs are by then."""
        study_id = self._storage.get_study_id_from_name(STUDY)
        trial = optuna.Trial(
            self._study, self._storage.get_trial_id_from_study_id_trial_number(study_id, number)
        )
        trial.set_user_attr("run", outcome.run and outcome.run.removeprefix(f"{self._output_dir}/"))
        trial.set_user_attr("message", outcome.message)
        if outcome.status or not outcome.run:
            self._study.tell(trial, state=TrialState.FAIL)
            return
        result, gains = Run(outcome.run).result(), _gains(Run(outcome.run))
        for key in ("metric", "best_score", "step", "total_steps"):
            trial.set_user_attr(key, result.get(key))
        for evaluation, gain in enumerate(gains):
            trial.report(gain, evaluation)
        state = STATES[result["status"]]
        self._study.tell(trial, gains[-1] if state == TrialState.COMPLETE else None, state)

    def _take_over_from_format_1(self) -> None:
        key = format_1_search.key(
            self._config, self._fixed, self._space, self._settings.seed, self._settings.prune
        )
        for stored, outcome in format_1_search.trials(self._output_dir, key, self._identities):
            self._study.enqueue_trial(stored["params"], {"pruning": stored["pruning"]})
            trial = self._study.ask(self._space)
            if outcome:
                self._end(trial.number, outcome)

    def outcomes(self) -> Iterator[Outcome]:
        for trial in self._trials(*STATES.values()):
            run = trial.user_attrs["run"]
            status = RunFailed.exit_status if trial.state == TrialState.FAIL else 0
            job = as_typed(self._overrides(trial.params))
            yield Outcome(
                job, status, run and storage.join(self._output_dir, run), trial.user_attrs["message"]
            )

    def announce(self) -> None:
        finished = self._trials(TrialState.COMPLETE)
        if pruned := self._trials(TrialState.PRUNED):
            whole = sum(trial.user_attrs["total_steps"] for trial in finished + pruned)
            saved = sum(trial.user_attrs["total_steps"] - trial.user_attrs["step"] for trial in pruned)
            print(
                f"Pruned {len(pruned)} of {len(self._study.trials)} trials, "
                f"which saved {saved:,} of {whole:,} steps ({saved / whole:.0%})."
            )
        if finished:
            best = self._study.best_trial
            score = best.user_attrs["best_score"]
            print(f"Best trial, with {best.user_attrs['metric']} {math.nan if score is None else score:.4f}:")
            print("  python -m experiments", as_typed(self._overrides(best.params)), flush=True)


def search(
    launching: Launching, arguments: Sequence[str], settings: Mapping[str, Json], only_plans: bool
) -> list[Outcome]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    state = Search(launching, arguments, validate_section(SearchSettings, settings, "hydra.sweeper"))
    if only_plans:
        print(state.plan())
        return []
    with Lease(state.folder):
        state.run()
    try:
        conclude(list(state.outcomes()))
    finally:
        state.announce()
    return list(state.outcomes())
