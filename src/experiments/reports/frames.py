"""A run as a row of a DataFrame."""

from experiments.core.json_values import JsonObject
from experiments.reports.listing import status_of
from experiments.reports.records import Record
from experiments.runs.result import scores_in


def row_of(record: Record) -> JsonObject:
    result = record.result
    scores = {
        f"{split}.{name}": value
        for split in result.get("remarks", {})
        for name, value in scores_in(result, split).items()
        if isinstance(value, int | float)
    }
    return {
        "folder": record.run.path,
        "status": status_of(record.run, result),
        "metric": result["metric"],
        "score": record.score if record.is_finished else None,
        "split": record.split,
        "caveats": "; ".join(record.account.caveats) if record.account else "",
        **scores,
        **{key: result.get(key) for key in ("step", "best_step", "train_examples_per_second")},
        **record.config,
    }
