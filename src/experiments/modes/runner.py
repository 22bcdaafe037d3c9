"""One short function for each mode. The only place that knows every part.

Whatever imports TensorFlow is imported late, so that mistakes are reported at once.
"""

import dataclasses
import itertools
import json
from collections.abc import Callable, Iterator, Mapping

from experiments.commands import catalogue
from experiments.config.schema import Config
from experiments.core import storage
from experiments.core.console import log, printable
from experiments.core.errors import UserError
from experiments.devices import preflight
from experiments.inference.engines import make_engine
from experiments.inference.prediction_options import PredictionOptions, kept_names
from experiments.modes import closing_lines, setup
from experiments.modes.destination import Destination
from experiments.modes.export import export
from experiments.modes.identification import identities_for
from experiments.modes.overwrite_guard import Guard
from experiments.modes.result import Result
from experiments.modes.setup import (
    connect_if_it_can_fail,
    make_learner,
    make_task,
    prepare_training,
    task_of_run,
)
from experiments.modes.train import train
from experiments.runs.lookup import find_run
from experiments.tasks import datasets, splits
from experiments.tasks.accounting import account_after_training
from experiments.tasks.evaluation import Evaluation
from experiments.tasks.evaluation_splits import evaluation_splits
from experiments.tasks.protocols import Scores


def evaluate(config: Config) -> Result:
    cluster, task = connect_if_it_can_fail(config), task_of_run(config)
    found = evaluation_splits(task)
    fitted = setup.load(task, found)
    found |= fitted.views
    engine = make_engine(task, fitted, found, cluster)
    scores: Scores = {}
    accounts = {}
    for name in found:
        evaluation = Evaluation.of(engine.decode(name, "Evaluating"), fitted.scorer)
        if not evaluation.scores:
            raise UserError("The examples have no labels to evaluate against. Use mode=predict.")
        if name in fitted.views and all(
            scores[key] == evaluation.scores[key] for key in fitted.scorer.shown_metrics
        ):
            continue
        account = account_after_training(task, found[name], evaluation, fitted.scorer)
        accounts[name] = account.stored()
        closing_lines.log_account(account)
        closing_lines.log_remarks(fitted.scorer.closing_remarks(evaluation.labelled))
        # The first set's scores stand at the top, and those of `eval_mismatched` under `mismatched`.
        scores |= {name.partition("_")[2]: evaluation.scores} if scores else evaluation.scores
    return Result(config.run, eval=scores, details=scores | {"accounts": accounts})


def predict(config: Config) -> Result:
    cluster, task = connect_if_it_can_fail(config), task_of_run(config)
    found = splits.for_prediction(task.reader)
    fitted = task.load(task.trained, found)
    engine = make_engine(task, fitted, found, cluster)
    scores = task.trained.result().get("eval", {}) if task.trained else {}
    options = PredictionOptions(fitted.scorer, config.abstain_below, config.keep_columns)

    def input_rows(name: str) -> Iterator[Mapping[str, object]]:
        whole = dataclasses.replace(found[name], keeps_columns=True)
        return map(task.reader.columns_of, datasets.usable_examples(task.reader, whole))

    # In JSON any row may bring a new column, so the header needs a pass of its own.
    headers = {
        name: dict.fromkeys(itertools.chain.from_iterable(input_rows(name) if config.keep_columns else ()))
        for name in found
    }
    kept = {
        name: kept_names(header, getattr(config.task, "id", None) or "id", fitted.scorer)
        for name, header in headers.items()
    }
    with_gold = {name: engine.has_gold(name) for name in found}
    formats = {
        name: {
            file: options.widened(form, list(kept[name].values())) if file == f"{name}.csv" else form
            for file, form in fitted.scorer.file_formats(name, scores, with_gold[name]).items()
        }
        for name in found
    }
    with Destination(config, formats, Guard(task)) as destination:
        engine.load()
        for name in found:
            rows = input_rows(name) if config.keep_columns else itertools.repeat({})
            decoded = engine.decode(name, "Predicting")
            destination.write(
                name, (options.applied(each.prediction, next(rows), kept[name]) for each in decoded)
            )
        return Result(config.run, details={"files": destination.publish() if engine.is_chief else []})


def score(config: Config) -> Result:
    assert config.predictions
    if not storage.exists(config.predictions):
        raise UserError(f"predictions: there is no file {config.predictions}.")
    task = task_of_run(config)
    gold = next(iter(evaluation_splits(task).values()))
    scores = task.score_file(config.predictions, gold)
    return Result(config.run, eval=scores, details=scores)


def prepare(config: Config) -> Result:
    preflight.check_storage(config)
    task = make_task(config)
    _, prepared = prepare_training(task, splits.for_training(task.reader))
    log.info("The features are ready in %s.", storage.join(config.cache, "features"))
    described = {name: {"examples": each.examples, "folder": each.folder} for name, each in prepared.items()}
    return Result(config.run, details=described)


def check(config: Config) -> Result:
    cluster, task = connect_if_it_can_fail(config), make_task(config)
    found = splits.for_training(task.reader)
    run = find_run(config, identities_for(task, found), in_sweep=False)
    fitted, prepared = setup.prepare_estimate(task, found)
    from experiments.training import dry_run

    return Result(
        config.run, details={"plan": dry_run.describe(make_learner(config, fitted, cluster), prepared, run)}
    )


def report(config: Config) -> Result:
    from experiments.analysis import run_report

    task = task_of_run(config)

    def evaluated() -> run_report.Scored:
        """Only for data or weights that the run has no predictions for."""
        cluster = connect_if_it_can_fail(config)
        name, split = next(iter(evaluation_splits(task, follows_edits=True).items()))
        fitted = setup.load(task, {name: split})
        engine = make_engine(task, fitted, {name: split}, cluster)
        evaluation = Evaluation.of(engine.decode(name, "Evaluating"), fitted.scorer)
        if not evaluation.scores:
            raise UserError("The examples have no labels to report on. Use mode=predict.")
        examples = list(datasets.usable_examples(task.reader, split))
        account = account_after_training(task, split, evaluation, fitted.scorer)
        return run_report.Scored(
            name, examples, evaluation.predictions, evaluation.scores, account, is_stored=False
        )

    return Result(config.run, details={"files": run_report.write(task, evaluated, Guard(task).refuse)})


def serve(config: Config) -> Result:
    from experiments.serving import server

    server.serve(config)
    return Result(config.run)


def suggest(config: Config) -> Result:
    from experiments.modes import suggesting

    return Result(config.run, details={"files": [suggesting.suggest(config)]})


def list_runs(config: Config) -> Result:
    from experiments.analysis import listing

    runs = listing.describe(config.run or config.output_dir)
    return Result(config.run, details={"runs": runs, "text": listing.as_text(runs)})


def clean(config: Config) -> Result:
    from experiments.modes import cleaning

    return Result(config.run, details=cleaning.clean(config))


MODES: dict[str, Callable[[Config], Result]] = {
    "train": train,
    "eval": evaluate,
    "predict": predict,
    "export": export,
    "score": score,
    "prepare": prepare,
    "check": check,
    "report": report,
    "serve": serve,
    "suggest": suggest,
    "list": list_runs,
    "clean": clean,
}


def run(config: Config) -> Result:
    preset = "model.source" in config.typed and catalogue.preset_for(config.model.source or "")
    if preset and preset != config.choices["model"] and config.needs.plans_run:
        log.warning(
            "%s has the preset model=%s, which also sets a learning rate that suits it.",
            config.model.source,
            preset,
        )
    return MODES[config.mode](config)


def run_and_print(config: Config) -> None:
    """Standard output gets only what a script would want to read."""
    result = run(config)
    if config.mode in ("eval", "score"):
        print(json.dumps(result.eval, indent=1))
    elif config.mode == "check":
        print(result.details["plan"])
    elif config.mode in ("list", "clean"):
        print(printable(result.details["text"]))
