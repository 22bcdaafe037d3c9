"""Takes a study from its file to its table: `first`, then `tune` for each cell, then the reported seeds."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from hydra._internal.callbacks import Callbacks
from hydra.types import HydraContext, RunMode

from experiments.analysis import frames, result_table, table_formats, tuning
from experiments.analysis.records import Record, read_runs
from experiments.analysis.result_table import Entry
from experiments.commands import composition
from experiments.commands.hydra_errors import short_errors
from experiments.commands.overrides import key_of, protect
from experiments.core import storage
from experiments.core.console import log
from experiments.core.errors import Interrupted, UserError
from experiments.core.json_values import JsonObject
from experiments.core.ownership import OutputFolder
from experiments.runs.folder import Run
from experiments.studies import file
from experiments.studies.file import Settings, Study, Value
from experiments.studies.jobs import CellJobs, Job, cell_jobs, first_jobs
from experiments.studies.known_runs import KnownRuns
from experiments.sweeps import planning, workers
from experiments.sweeps.jobs import Outcome, run_job
from experiments.sweeps.launching import Launching, refuse_too_many
from experiments.sweeps.planning import Checked, PlannedJob

FILES = ("table.md", "table.tex", "table.csv", "index.html")


@dataclass(frozen=True)
class Finished:
    markdown: str
    runs: Sequence[JsonObject]  # for a DataFrame
    outcomes: Sequence[Outcome]  # of the jobs that were launched


@contextmanager
def opened(path: str, overrides: Sequence[str], config_dir: str | None = None) -> Iterator["StudyRunner"]:
    study = file.read(path)
    refuse_too_many(study.size, path)
    given = {}
    for text in overrides:
        if "=" not in text or key_of(text) in file.NOT_IN_A_STUDY:
            raise UserError(f"{text} is not a setting of a study. Write key=value.")
        key, _, value = protect(text, sweeping=False).partition("=")
        given[key] = Value(value, 0)
    launcher = [
        f"{key}={value.text}"
        for key, value in {**study.settings, **given}.items()
        if key_of(key).startswith("hydra") or key in ("output_dir", "cache_dir")
    ]
    with composition.hydra_at_work(config_dir) as hydra:
        composed = hydra.compose_config("config", launcher, RunMode.MULTIRUN)
        launching = Launching(HydraContext(hydra.config_loader, Callbacks(composed)), run_job, composed)
        try:
            yield StudyRunner(
                study,
                given,
                launching,
                [text for text in launcher if not key_of(text).startswith("hydra")],
                remembers=not config_dir,
            )
        finally:
            workers.dismiss()


class StudyRunner:
    def __init__(
        self, study: Study, given: Settings, launching: Launching, places: Sequence[str], remembers: bool
    ) -> None:
        self._study = study
        self._launching = launching
        self._first = first_jobs(study, given)
        self._cells = cell_jobs(study, given)
        config = launching.config(places)
        self._title = os.path.splitext(storage.name(study.path))[0]
        self._output = OutputFolder(storage.join(config.output_dir, self._title))
        self._known = KnownRuns(config.cache, storage.absolute(study.path))
        self._remembers = remembers  # a user's own YAML files could change unnoticed
        self._located: dict[tuple[str, ...], Checked] = {}
        self._folders: dict[str, str] = {}  # of the first runs that have finished
        self._expected: dict[tuple[str, str], float] = {}  # the work of the jobs that have not been launched
        self._outcomes: list[Outcome] = []
        self._rows: list[JsonObject] = []

    def plan(self) -> str:
        return planning.as_text(self._checked(), self._launching.checker)

    def _checked(self) -> list[PlannedJob]:
        """Every job's settings and data.

        Where a job waits for others, one like it is checked in its place.
        """
        planned = []
        sources: dict[str, str | None] = {}  # what stands for each first run: itself, or what it starts from
        for name, job in self._first.items():
            planned.append(own := self._check(job, sources))
            if own.run and not own.config:
                self._folders[name] = own.run.path
            sources[name] = own.config.model.source if own.config else self._folders[name]
        for cell in self._cells:
            trials = [self._check(cell.trial(values), sources) for values in cell.tried]
            is_tuned = not any(trial.config for trial in trials)
            chosen = self._chosen(cell, [trial.run for trial in trials]) if is_tuned else None
            values = cell.tried[0] if chosen is None else chosen
            planned += [
                *trials,
                *(self._check(job, sources, is_certain=is_tuned) for job in cell.reported(values)),
            ]
        self._known.save()
        return planned

    def _check(self, job: Job, sources: Mapping[str, str | None], is_certain: bool = True) -> PlannedJob:
        overrides = job.overrides(sources)
        is_certain &= all(name in self._folders for name in job.references.values())
        if is_certain and (run := self._known.finished(overrides)):
            return PlannedJob(job.name, run, None)
        try:
            with short_errors():
                checked = self._locate(overrides)
            if job.stage == "tune" and "eval" not in checked.identity.data:
                raise UserError("Tuning needs a validation set. Add data.eval, or data.holdout: 0.2.")
        except UserError as error:
            raise job.blamed(error, self._study.path) from error
        if not (is_certain and checked.is_done):
            self._expected[job.stage, job.name] = self._launching.checker.work(checked.config)
        if not is_certain:
            return PlannedJob(job.name, None, checked.config)
        return PlannedJob(job.name, checked.run, None if checked.is_done else checked.config)

    def _locate(self, overrides: Sequence[str]) -> Checked:
        if (key := tuple(overrides)) not in self._located:
            self._located[key] = job = self._launching.check(self._launching.config(overrides))
            if job.is_done and self._remembers:
                self._known.remember(overrides, job, job.run)
        return self._located[key]

    def _chosen(self, cell: CellJobs, runs: Sequence[Run | None]) -> Settings | None:
        """None if no trial has a score."""
        if not cell.tried:
            return {}
        trials = [(_texts(values), _record(run)) for values, run in zip(cell.tried, runs, strict=True) if run]
        best = tuning.best_of(trials)
        return next((values for values in cell.tried if _texts(values) == best), None)

    def run(self) -> Finished:
        self._output.check(FILES)
        planned = self._checked()
        log.info(
            f"The study has {len(planned):,} jobs, of which "
            f"{sum(not job.config for job in planned):,} are done."
        )
        waiting = dict(self._first)
        while ready := {
            name: job for name, job in waiting.items() if waiting.keys().isdisjoint(job.references.values())
        }:
            for name, run in zip(ready, self._run(list(ready.values())), strict=True):
                del waiting[name]
                self._folders |= {name: run.path} if run else {}
                self._note(run, "first", name)
        trials = iter(self._run([cell.trial(values) for cell in self._cells for values in cell.tried]))
        tried = [[next(trials) for _ in cell.tried] for cell in self._cells]
        chosen = list(map(self._chosen, self._cells, tried))
        jobs = [
            [] if values is None else cell.reported(values)
            for cell, values in zip(self._cells, chosen, strict=True)
        ]
        reported = iter(self._run([job for own in jobs for job in own]))
        entries: dict[str, dict[str, Entry]] = {name: {} for name in self._study.columns}
        for cell, own_trials, values, own_jobs in zip(self._cells, tried, chosen, jobs, strict=True):
            runs = [next(reported) for _ in own_jobs]
            for stage, own in {"tune": own_trials, "report": runs}.items():
                for run in own:
                    self._note(run, stage, cell.row, cell.column)
            texts = _texts(values or {})
            records = [_record(run) for run in runs if run]
            failure = "" if runs and all(runs) else "failed"
            entries[cell.column][cell.row] = Entry(
                records, texts, tuning.at_edge(texts, list(map(_texts, cell.tried))), failure
            )
        return self._published(result_table.tabulate(self._title, entries))

    def _run(self, jobs: Sequence[Job]) -> list[Run | None]:
        """Each job's finished run, or None if it failed or what it starts from did."""
        possible = [self._folders.keys() >= set(job.references.values()) for job in jobs]
        commands = [
            tuple(job.overrides(self._folders)) if can else None
            for job, can in zip(jobs, possible, strict=True)
        ]
        runs: dict[tuple[str, ...], Run | None] = {}
        missing: dict[str, list[tuple[str, ...]]] = {}  # by run: two cells may be the same
        for command in dict.fromkeys(filter(lambda each: each is not None, commands)):
            assert command is not None
            runs[command] = self._known.finished(command)
            if not runs[command]:
                job = self._locate(command)
                runs[command] = job.run if job.is_done else None
                if not job.is_done:
                    missing.setdefault(
                        repr([job.identity.digest, job.identity.variant, job.config.output_dir]), []
                    ).append(command)
        batch = [same[0] for same in missing.values()]
        work = [self._launching.checker.work(self._located[command].config) for command in batch]
        for each in jobs:
            self._expected.pop((each.stage, each.name), None)
        outcomes = self._launching.launch(batch, [*work, *self._expected.values()]) if missing else []
        self._outcomes += outcomes
        for same, outcome in zip(missing.values(), outcomes, strict=True):
            run = Run(outcome.run) if outcome.run and not outcome.status else None
            for command in same if run else ():
                runs[command] = run
                if run and self._remembers:
                    self._known.remember(command, self._located[command], run)
        self._known.save()
        if any(outcome.status == Interrupted.exit_status for outcome in outcomes):
            raise Interrupted("The study was interrupted. The same command goes on with it.")
        return [None if command is None else runs[command] for command in commands]

    def _note(self, run: Run | None, stage: str, row: str, column: str = "") -> None:
        own = frames.row_of(_record(run)) if run else {"status": "failed"}
        self._rows.append({"stage": stage, "row": row, "column": column, **own})

    def _published(self, table: result_table.ResultTable) -> Finished:
        markdown = table_formats.as_markdown(table)
        page = table_formats.as_html(table, self._output.path)
        contents = (markdown, table_formats.as_latex(table), table_formats.as_csv(table), page)
        self._output.write(dict(zip(FILES, contents, strict=True)))
        log.info("The table is in %s, as %s.", self._output.path, ", ".join(FILES))
        return Finished(markdown, self._rows, self._outcomes)


def _texts(values: Settings) -> dict[str, str]:
    return {key: value.text.strip("'") for key, value in values.items()}


def _record(run: Run) -> Record:
    [record] = read_runs([run.path])
    return record
