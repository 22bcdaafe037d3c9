"""The README.md of an export: what the model is, how it was made, and how to use it."""

import json
import math
from collections.abc import Sequence

import jinja2

from experiments.config.roles import INPUT, settings_of
from experiments.config.schema import Config, flatten
from experiments.core import escaping, storage
from experiments.core.errors import setting
from experiments.core.json_values import Json, JsonObject
from experiments.core.metrics import describe_scores
from experiments.export.exporter import Exporter, Trained
from experiments.runs.result import scores_in


def text(trained: Trained, exporter: Exporter, record: JsonObject) -> str:
    run, serving = trained.task.trained, trained.serving
    assert run
    config = run.config()
    result = run.result()
    data = config.data
    files = [*filter(None, [data.path]), *(data.train or ()), *(data.eval or ()), *(data.test or ())]
    source = config.model.source or "nothing: it was trained from random weights"
    scored = [split for split in result.get("remarks", {}) if record["step"] == result.get("best_step")]
    names = [*result.get("shown_metrics", []), result["metric"]]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("experiments.export", "cards"),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["plain"] = lambda value: escaping.markdown_text(str(value))
    return environment.get_template("card.md").render(
        task=config.choices["task"],
        source=_without_folder(source),
        data=", ".join(map(storage.name, files))
        or ("the built-in sample" if data.sample else "the task's own"),
        scores=[
            (split, result["accounts"][split], describe_scores(scores_in(result, split), names))
            for split in scored
        ],
        metadata=_metadata(trained, exporter, record, scored),
        is_whole=not exporter.pipeline,
        command=_command(config),
        example=f"{exporter.example}.py.txt",
        record=record,
        serving=serving,
        kind=serving.labels.kind if serving.labels else "spans" if serving.backbone else "translation",
        is_pair=len(serving.text_inputs) == 2,
    )


def _without_folder(value: Json) -> Json:
    """A card gets published, and a path tells of its owner's machine or bucket."""
    if isinstance(value, list):
        return list(map(_without_folder, value))
    is_path = isinstance(value, str) and (value.startswith("/") or storage.is_remote(value))
    return storage.name(value) if is_path else value


def _command(config: Config) -> str:
    values = flatten(config.as_dict()) | config.choices | {"data": "sample"}
    bearing = {each.key for each in settings_of(config) if each.counts or INPUT in each.marks}
    keys = [
        key for key in dict.fromkeys(("task", *config.typed)) if key in {*bearing, *config.choices, "data"}
    ]
    spelled = (setting(key, _as_typed(_without_folder(values[key]))) for key in keys)
    return " ".join(["python -m experiments", *spelled])


def _as_typed(value: Json) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_as_typed, value))}]"
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":")).replace('"', "")


def _metadata(trained: Trained, exporter: Exporter, record: JsonObject, scored: Sequence[str]) -> str:
    """The Hub shows these scores without the card's words, so those with a caveat are left out."""
    from huggingface_hub import EvalResult, ModelCardData

    assert trained.task.trained
    config = trained.task.trained.config()
    result = trained.task.trained.result()
    pipeline = exporter.pipeline or trained.serving.pipeline_tag
    found = [
        (result["accounts"][split], name, scores_in(result, split)[name])
        for split in scored
        for name in result.get("shown_metrics", [])
        if name in scores_in(result, split)
    ]
    if quantization := record.get("quantization"):
        own = quantization["int8"]
        found = [(own["account"], quantization["metric"], own["score"])] if "score" in own else []
    results = [
        EvalResult(
            pipeline or config.choices["task"], config.choices["task"], account["summary"], name, score
        )
        for account, name, score in found
        if not (account["caveats"] or exporter.pipeline or math.isnan(score))
    ]
    source = config.model.source or ""
    return ModelCardData(
        base_model=source if source and _without_folder(source) == source else None,
        library_name=exporter.library,
        pipeline_tag=pipeline,
        model_name=config.choices["task"] if results else None,
        eval_results=results or None,
        tags=["experiments"],
    ).to_yaml()
