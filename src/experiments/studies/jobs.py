"""The jobs of a study, as the overrides of ordinary commands."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from experiments.analysis.tuning import TUNING_SEED
from experiments.commands.overrides import key_of, quoted
from experiments.core.errors import UserError, suggestion
from experiments.studies.file import Settings, Study, Value

REFERENCE = re.compile(r"\$\{run:\s*(.*?)\s*\}")


@dataclass(frozen=True)
class Job:
    stage: str  # first, tune or report
    name: str
    line: int
    settings: Settings

    @property
    def references(self) -> dict[str, str]:
        """By key, the first runs that it names."""
        return {
            key: found[1]
            for key, value in self.settings.items()
            if (found := REFERENCE.fullmatch(value.text))
        }

    def overrides(self, folders: Mapping[str, str | None]) -> list[str]:
        """`folders` has what stands for each first run. The launcher's own settings are left out."""
        texts = {
            key: value.text for key, value in self.settings.items() if not key_of(key).startswith("hydra")
        }
        for key, name in self.references.items():
            texts[key] = quoted(folder) if (folder := folders[name]) else "null"
        return [f"{key}={text}" for key, text in texts.items()]

    def blamed(self, error: UserError, path: str) -> UserError:
        """At the line of the key that the message names first, or else at that of the job."""
        places = [
            (found.start(), value.line)
            for key, value in self.settings.items()
            if (found := re.search(rf"(?<![\w./]){re.escape(key_of(key))}(?![\w/]|\.\w)", str(error)))
        ]
        line = min(places, default=(0, self.line))[1]
        return UserError(
            f"{f'{path}, line {line}' if line else 'The command line'}, for {self.name}: {error}"
        )


@dataclass(frozen=True)
class CellJobs:
    row: str
    column: str
    line: int
    settings: Settings
    tried: Sequence[Settings]  # each combination of the tuned values. Empty if nothing is tuned
    seeds: Sequence[int]

    def trial(self, values: Settings) -> Job:
        name = (
            f"{self.row}, {self.column}, {' '.join(f'{key}={value.text}' for key, value in values.items())}"
        )
        return Job(
            "tune", name, self.line, {**self.settings, **values, "seed": Value(str(TUNING_SEED), self.line)}
        )

    def reported(self, values: Settings) -> list[Job]:
        seeded = [(f", seed={seed}", {"seed": Value(str(seed), self.line)}) for seed in self.seeds] or [
            ("", {})
        ]
        return [
            Job("report", f"{self.row}, {self.column}{name}", self.line, {**self.settings, **values, **seed})
            for name, seed in seeded
        ]


def first_jobs(study: Study, given: Settings) -> dict[str, Job]:
    jobs: dict[str, Job] = {}
    for name, part in study.first.items():
        if part.tune:
            raise UserError(f"{study.path}, line {part.line}: a first run is not tuned. Give it its values.")
        job = Job("first", name, part.line, {**study.settings, **part.settings, **given})
        _check_references(job, list(jobs), study.path)
        jobs[name] = job
    return jobs


def cell_jobs(study: Study, given: Settings) -> list[CellJobs]:
    """`given` are the command line's settings, which win over all others."""
    cells = []
    for (row_name, row), (column_name, column) in itertools.product(
        study.rows.items(), study.columns.items()
    ):
        for key in row.settings.keys() & column.settings.keys() - given.keys():
            if row.settings[key].text != column.settings[key].text:
                raise UserError(
                    f"{study.path}, line {row.settings[key].line}: the row {row_name} and the column "
                    f"{column_name} both set {key}. Set it in one of them."
                )
        settings = {**study.settings, **column.settings, **row.settings, **given}
        if study.seeds and "seed" in {**column.settings, **row.settings, **given}:
            raise UserError(
                f"{study.path}, line {row.line}: the study has seeds, so its cells cannot set seed."
            )
        tune = {key: values for key, values in study.tuning_of(row, column).items() if key not in given}
        tried = [dict(zip(tune, values, strict=True)) for values in itertools.product(*tune.values()) if tune]
        cells.append(cell := CellJobs(row_name, column_name, row.line, settings, tried, study.seeds))
        for values in tried or [{}]:
            _check_references(cell.trial(values), list(study.first), study.path)
    return cells


def _check_references(job: Job, known: Sequence[str], path: str) -> None:
    for key, name in job.references.items():
        if name not in known:
            raise UserError(
                f"{path}, line {job.settings[key].line}: no run under `first` comes before this and "
                "is called "
                f"{name}.{suggestion(name, known)}"
            )
