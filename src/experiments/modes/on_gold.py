"""`compare --on FILE`: runs each model on that file."""

import dataclasses
from collections.abc import Sequence

from experiments.analysis.head_to_head import Entrant, HeadToHead
from experiments.commands import composition, published
from experiments.core.errors import UserError
from experiments.core.metrics import Metric
from experiments.datasets.examples import Split
from experiments.devices import global_settings
from experiments.inference.engines import make_engine
from experiments.modes import setup
from experiments.tasks import datasets, splits
from experiments.tasks.accounting import account_after_training
from experiments.tasks.evaluation import Evaluation
from experiments.tasks.protocols import Prediction


def compare_on(gold: str, models: Sequence[str], overrides: Sequence[str], name: str | None) -> HeadToHead:
    if len(models) < 2:
        raise UserError("--on compares models with the first one. Name two or more: OLD NEW --on FILE.")
    entrants = []
    for path in models:
        with global_settings.preserved():
            entrant, metric = _entrant(path, [f"data.test={gold}", *overrides], name)
        entrants.append(entrant)
        name = metric.name
    if len({(each.account.rows, each.account.examples) for each in entrants}) > 1:
        raise UserError(
            f"The models read different rows from {gold}. They must do the same task. "
            "If they were trained on other columns, name this file's, as in task.text=text."
        )
    return HeadToHead(entrants, metric.name, metric.lower_is_better)


def _entrant(path: str, overrides: Sequence[str], name: str | None) -> tuple[Entrant, Metric[Prediction]]:
    config = composition.compose(["mode=eval", *published.overrides_for(path), *overrides])
    cluster = setup.connect_if_it_can_fail(config)
    task = setup.task_of_run(config)
    found = splits.for_evaluation(task.reader, is_trained=True)
    fitted = setup.load(task, found)

    def evaluate(split: Split) -> Evaluation:
        engine = make_engine(task, fitted, {"test": split}, cluster)
        return Evaluation.of(engine.decode("test", "Evaluating"), fitted.scorer)

    scorer, evaluation = task.against_gold(fitted.scorer, found["test"], evaluate)
    if not evaluation.labelled:
        raise UserError(f"{found['test'].files[0]} has no labels to compare on.")
    metric = scorer.find_metric(name) if name else scorer.metrics[0]
    if not (metric and metric.statistics):
        raise UserError(f"{path} has no metric {name} to compare by. Try --metric {scorer.metrics[0].name}.")
    statistics = metric.statistics(evaluation.labelled)
    account = account_after_training(task, found["test"], evaluation, scorer)
    if metric.name == "macro_f1":
        statistics = statistics.over_present_classes()
        account = dataclasses.replace(account, scope="macro_f1 is over the classes that these rows have")
    examples = list(datasets.usable_examples(task.reader, found["test"]))
    examples = [each for each, own in zip(examples, evaluation.predictions, strict=True) if "gold" in own]
    mistakes = task.review(scorer, examples, evaluation.labelled).mistakes
    return Entrant(path, statistics, account, mistakes), metric
