"""`mode=report`: how good a run is, what it gets wrong, and what to try next."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from experiments.analysis import bootstrap, folds, page, stored
from experiments.core import escaping, storage
from experiments.core.console import log
from experiments.core.errors import UserError
from experiments.core.json_values import Json, JsonObject
from experiments.core.metrics import ExampleStatistics, Metric, describe_scores
from experiments.core.ownership import OutputFolder
from experiments.datasets.examples import digest_of
from experiments.runs import migrations
from experiments.runs.account import Account
from experiments.runs.folder import TRAINING_DIGESTS, Run
from experiments.runs.result import HEAD_ESTIMATE, account_in, scores_in
from experiments.tasks import splits
from experiments.tasks.accounting import count_trained_on
from experiments.tasks.findings import Chart, Findings, Mistake, Section
from experiments.tasks.protocols import AnyTask, Prediction, Scorer, Scores

FILES = ("report.json", "errors.csv", "index.html")
BASELINE_NAMES = {"majority": "A constant answer", "tfidf": "TF-IDF under a linear model"}
NO_TEXTS = (
    "The data's files are no longer as the run read them, so the texts are missing, and the labels are those "
    "of then. Pass data.eval=FILE, or train again."
)


@dataclass(frozen=True)
class Scored:
    split: str
    examples: Sequence[Any]  # one for each prediction; None where it cannot be read
    predictions: Sequence[Prediction]
    scores: Scores
    account: Account
    is_stored: bool = True


def write(task: AnyTask, evaluate: Callable[[], Scored], protect: Callable[[str], None]) -> list[str]:
    """`evaluate` runs the model, which is needed only where the run has no predictions to go by."""
    config, run = task.config, task.trained
    assert run
    output, names = _output(config.output or run.file("report"), protect)
    output.check(names)
    scorer, runs = stored.scorer_of(task), folds.folds_beside(run)
    split = _stored_split(task, run)
    scored = _of_runs(runs, split, scorer, config.cache_dir) if split else evaluate()
    if scored.is_stored and scored.examples[0] is None and len(runs) == 1 and split != HEAD_ESTIMATE:
        try:  # the file has been edited, most likely to correct the labels that an earlier report doubted
            scored = evaluate()
        except UserError as error:
            if _has_files(task):
                raise
            log.debug("The data cannot be read again: %s", error)
    if scored.examples[0] is None:
        log.warning("%s", NO_TEXTS)
    labelled = [pair for pair in zip(scored.examples, scored.predictions, strict=True) if "gold" in pair[1]]
    examples, predictions = zip(*labelled, strict=True) if labelled else (scored.examples, scored.predictions)
    findings = task.review(scorer, examples, predictions)
    metric = next((each for each in scorer.metrics if each.name == run.result()["metric"]), scorer.metrics[0])
    runs = runs if scored.is_stored else [run]
    summary = _summary(runs, scored, metric, predictions if labelled else [])
    lead = list(_lead(runs, scored, summary, findings, scorer))
    sections = [*findings.sections, *_curves(runs, metric), _settings(run)]
    contents = (
        json.dumps(summary | findings.figures | {"summary": lead}, indent=1, ensure_ascii=False),
        escaping.csv_text([Mistake._fields, *findings.mistakes]),
        page.render(f"{config.choices['task']}: {storage.name(run.path)}", lead, sections),
    )
    paths = output.write(dict(zip(names, contents, strict=True)))
    log.info("%s\nReport: %s", "\n".join(lead), paths[-1])
    return paths


def _output(output: str, protect: Callable[[str], None]) -> tuple[OutputFolder, list[str]]:
    """`output` is a folder, or names the page, beside which the other two files go."""
    names = list(FILES)
    if output.lower().endswith((".html", ".htm")):
        names[-1] = storage.name(output)
        output = storage.parent(output)
    is_unrecorded = False  # as the reports of format 2 are
    with suppress(OSError, ValueError, KeyError, TypeError):
        earlier = storage.read_json(storage.join(output, FILES[0]))
        is_unrecorded = earlier["format"] < 3 and "interval" in earlier
    return OutputFolder(output, protect, set_aside=names if is_unrecorded else ()), names


def _stored_split(task: AnyTask, run: Run) -> str | None:
    """The split whose stored predictions answer the command, if one does."""
    config, then = task.config, run.config()
    is_same = dataclasses.replace(config.data, download=None) == dataclasses.replace(then.data, download=None)
    if not (is_same and config.task == then.task and run.is_finished and config.checkpoint == "best"):
        return None
    names = ["test"] if config.split == "test" else ["eval", "test", HEAD_ESTIMATE]
    return next(
        (
            name
            for name in names
            if scores_in(run.result(), name) and storage.exists(run.file("predictions", f"{name}.jsonl"))
        ),
        None,
    )


def _of_runs(runs: Sequence[Run], split: str, scorer: Scorer[Prediction], cache_dir: str | None) -> Scored:
    examples: list[Any] = []
    predictions: list[Prediction] = []
    accounts = []
    for run in runs if split == "eval" else runs[:1]:
        own = run.predictions(split) or []
        task = stored.task_of(run, cache_dir)
        found = stored.examples_of(task, split)
        accounts.append(_account(task, split, found))
        if found is None or len(found) != len(own):
            found = [None] * len(own)
        examples += found
        predictions += own
    scores = scores_in(runs[0].result(), split)
    if len(runs) > 1 and split == "eval":
        if not all("gold" in each for each in predictions):
            return _of_runs(runs[:1], split, scorer, cache_dir)
        scores = {"examples": len(predictions), **scorer.score(predictions)}
    account = accounts[0]
    if len(accounts) > 1:
        whole = Account.of_folds(accounts, runs[0].config().data.folds or 1)
        account = dataclasses.replace(whole, scope=scorer.scope(predictions))
    return Scored(split, examples, predictions, scores, account)


def _account(task: AnyTask, split: str, examples: Sequence[Any] | None) -> Account:
    """Before format 3, a run did not count the rows that it had been trained on."""
    assert task.trained
    account = account_in(task.trained.result(), split)
    assert account
    if account.trained_on is not None or not examples:
        return account
    digests = np.array([digest_of(task.reader.text_of(each)) for each in examples], np.int64)
    training = task.trained.training_digests()
    if split == HEAD_ESTIMATE:
        texts, counts = np.unique(digests, return_counts=True)
        training = texts[counts > 1]
    return dataclasses.replace(account, trained_on=count_trained_on(digests, training))


def _has_files(task: AnyTask) -> bool:
    """Whether the data is still where it was, and has the digests by which a holdout is found again."""
    assert task.trained
    with suppress(UserError):
        return bool(splits.for_evaluation(task.reader, is_trained=True)) and task.trained.has_asset(
            TRAINING_DIGESTS
        )
    return False


def _summary(
    runs: Sequence[Run], scored: Scored, metric: Metric[Prediction], labelled: Sequence[Prediction]
) -> JsonObject:
    result = runs[0].result()
    statistics: ExampleStatistics | None = None
    if labelled and metric.statistics:
        statistics = metric.statistics(labelled)
    elif scored.is_stored and metric.name == result["metric"]:
        statistics = runs[0].statistics(scored.split)
    score, interval = scored.scores.get(metric.name), None
    if statistics:
        interval = list(bootstrap.interval_of_score(statistics))
    first = next((name for name in ("eval", "test", HEAD_ESTIMATE) if name in result), None)
    baselines: dict[str, float] = {}
    for name in result.get("baselines", {}) if scored.is_stored and scored.split == first else ():
        own: Json = [run.result().get("baselines", {}).get(name, {}).get(metric.name) for run in runs]
        baselines |= {} if None in own else {name: float(np.mean(own))}
    return {
        "format": migrations.FORMAT,
        "runs": [run.path for run in runs],
        "split": scored.split,
        "examples": scored.scores["examples"],
        "metric": metric.name,
        "lower_is_better": metric.lower_is_better,
        "score": score,
        "interval": interval,
        "scores": scored.scores,
        "account": scored.account.stored(),
        "baselines": baselines,
    }


def _lead(
    runs: Sequence[Run], scored: Scored, summary: JsonObject, findings: Findings, scorer: Scorer[Prediction]
) -> Iterator[str]:
    name, score = summary["metric"], summary["score"]
    digits = 2 if abs(score) > 10 else 4
    yield from (f"Warning: {caveat}" for caveat in scored.account.caveats.values())
    low, high = summary["interval"] or (None, None)
    interval = f" (95% interval: {low:.{digits}f} to {high:.{digits}f})" if summary["interval"] else ""
    others = describe_scores(scored.scores, [each for each in scorer.shown_metrics if each != name])
    yield (
        f"The model's {name} is {score:.{digits}f}{interval}."
        + (f" It also has {others}." if others else "")
        + f" It is scored on {scored.account.line}."
    )
    remarks = (
        runs[0].result().get("remarks", {}).get(scored.split, {})
        if scored.is_stored and len(runs) == 1
        else {}
    )
    if summary["baselines"]:
        yield " ".join(
            f"{BASELINE_NAMES.get(key, key)} gets {own:.{digits}f}."
            for key, own in summary["baselines"].items()
        )
    elif "baseline" in remarks:
        yield f"The baseline has {remarks['baseline']}."
    if "note" in remarks:
        yield f"Note: {remarks['note']}."
    if scored.examples and scored.examples[0] is None:
        yield NO_TEXTS
    advice = [text for kind, text in remarks.items() if kind.startswith("warning")] + list(findings.advice)
    yield "What to try next: " + (
        " ".join(advice)
        or "Read the mistakes below. Then try more data, more trainer.epochs or a larger model."
    )


def _curves(runs: Sequence[Run], metric: Metric[Prediction]) -> list[Section]:
    history = runs[0].read_if_sound("history.json")

    def series(part: str, key: str) -> tuple[list[float], list[float]]:
        points = [each for each in history.get(part, []) if key in each]
        return [each["step"] for each in points], [each[key] for each in points]

    losses = {"training": series("train", "loss"), "validation": series("eval", "loss")}
    charts = []
    for title, lines in {"loss": losses, metric.name: {"validation": series("eval", metric.name)}}.items():
        if any(len(steps) > 1 for steps, _ in lines.values()):
            charts.append(Chart("step", title, {name: line for name, line in lines.items() if line[0]}))
    text = f"The weights of step {runs[0].result().get('best_step') or 0:,} are kept." + (
        " These are the first fold's curves." if runs[1:] else ""
    )
    return [Section("Curves", text, charts)] if charts else []


def _settings(run: Run) -> Section:
    known = run.read("identity.json")
    batch = "trainer.batch_tokens" if known["config"].get("trainer.batch_tokens") else "trainer.batch_size"
    keys = ["task", "model", "model.source", "optimizer.lr", batch, "seed", *known["typed"]]
    rows = [
        (key, ", ".join(map(str, value)) if isinstance(value, list) else str(value))
        for key in dict.fromkeys(keys)
        if (value := known["config"].get(key)) is not None
    ]
    return Section("Settings", f"The run's folder is {run.path}.", table=[("key", "value"), *rows])
