"""A run's TensorBoard events."""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TypeAlias

from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.plugins.text.summary_v2 import text_pb

from experiments.core import storage
from experiments.core.backend import tf
from experiments.core.escaping import Table, markdown_table
from experiments.core.json_values import Json
from experiments.core.pictures import Picture
from experiments.runs.folder import Run
from experiments.runs.pictures import summary_of

PREFIX = "events.out.tfevents."
Event: TypeAlias = tf.compat.v1.Event

# The dashboard opens on five keys, and puts those first that are declared to differ between runs.
LEADING = ("model", "optimizer.lr", "seed", "trainer.batch_size", "trainer.epochs")
# It needs the same keys, with the same types, in every run.
HPARAMS: dict[str, type] = {
    **{key: str if key == "model" else float for key in LEADING},
    **dict.fromkeys(
        ("task", "task.name", "recipe", "model.source", "optimizer", "schedule", "tuning", "method"), str
    ),
    **dict.fromkeys(
        ("task.max_length", "model.dropout", "model.head_dropout", "tuning.size", "data.limit"), float
    ),
    **{f"optimizer.{key}": float for key in ("weight_decay", "clip_norm", "beta1", "beta2", "epsilon", "l2")},
    **{f"schedule.{key}": float for key in ("warmup_ratio", "warmup_steps", "end_lr")},
    **{f"trainer.{key}": float for key in ("steps", "batch_tokens", "accumulate", "patience")},
    **dict.fromkeys(
        ("strategy", "task.head", "task.keep", "trainer.loop", "trainer.precision", "tag", "other"), str
    ),
}
# It takes its columns from a single run, so each lists the main metrics of the other tasks after its own.
USUAL_METRICS = (
    "accuracy",
    "macro_f1",
    "f1",
    "matthews",
    "pearson",
    "exact_match",
    "mean-best-threshold-f1",
    "short-text-f1",
    "bleu",
)


def hyperparameters(settings: Mapping[str, Json], typed: Sequence[str]) -> dict[str, float | str]:
    """A number that is switched off is 0. Whatever else the command set is spelled out under `other`."""
    rest = [f"{key}={json.dumps(settings[key])}" for key in typed if key in settings.keys() - HPARAMS.keys()]
    spelled = {"method": ",".join(settings.get("method", ())), "other": " ".join(rest)}
    return {key: kind(settings.get(key) or kind()) for key, kind in HPARAMS.items()} | spelled


def _dashboard_columns(metrics: Sequence[str]) -> Summary:
    types = {float: api_pb2.DATA_TYPE_FLOAT64, str: api_pb2.DATA_TYPE_STRING}
    tags = [f"final/{name}" for name in (*metrics, "loss")] + ["train/loss", "train/examples_per_second"]
    tags += [f"{split}/{name}" for split in ("final", "test") for name in (*metrics, *USUAL_METRICS)]
    experiment = api_pb2.Experiment(
        hparam_infos=[
            api_pb2.HParamInfo(name=key, type=types[kind], differs=key in LEADING)
            for key, kind in HPARAMS.items()
        ],
        metric_infos=[api_pb2.MetricInfo(name=api_pb2.MetricName(tag=tag)) for tag in dict.fromkeys(tags)],
    )
    summary = Summary()
    content = metadata.create_summary_metadata(plugin_data_pb2.HParamsPluginData(experiment=experiment))
    summary.value.add(tag=metadata.EXPERIMENT_TAG, metadata=content, tensor=metadata.NULL_TENSOR)
    return summary


class EventWriter:
    """Writes a run's only events file, so that a resumed run shows one curve.

    What earlier starts logged up to `step` is copied into it. Their files are then removed.
    """

    def __init__(self, run: Run, step: int) -> None:
        has_checkpoint = bool(run.checkpoints.steps())  # without one, step 0 is evaluated again
        earlier = [run.file(name) for name in storage.children(run.path) if name.startswith(PREFIX)]
        self._name = storage.name(run.path)
        self._writer = tf.io.TFRecordWriter(run.file(f"{PREFIX}{time.time():.6f}.{os.getpid()}"))
        self._write(Event(file_version="brain.Event:2", wall_time=time.time()))
        kept = {
            (event.step, value.tag): event
            for event in _read_events(earlier)
            for value in event.summary.value
            if event.step <= step
            and value.tag.startswith(("train/", "eval/"))
            and (event.step or has_checkpoint)
        }
        for key in sorted(kept):
            self._write(kept[key])
        self._writer.flush()
        for path in earlier:
            storage.remove(path)

    def describe(self, config_text: str, values: Mapping[str, float | str], metrics: Sequence[str]) -> None:
        indented = "".join(f"    {line}\n" for line in config_text.splitlines())  # Markdown's code block
        self._add(
            0,
            [
                text_pb("config", indented),
                hparams.hparams_pb(dict(values), trial_id=self._name),
                _dashboard_columns(metrics),
            ],
        )

    def scalars(self, step: int, prefix: str, values: Mapping[str, Json]) -> None:
        numbers = {name: value for name, value in values.items() if isinstance(value, int | float)}
        self._add(
            step,
            [scalar_pb(f"{prefix}/{name}", value) for name, value in numbers.items() if name != "examples"],
        )

    def tables(self, step: int, prefix: str, tables: Mapping[str, Table]) -> None:
        self._add(
            step, [text_pb(f"{prefix}/{name}", markdown_table(table)) for name, table in tables.items()]
        )

    def pictures(self, step: int, prefix: str, pictures: Mapping[str, Picture]) -> None:
        self._add(step, [summary_of(f"{prefix}/{name}", picture) for name, picture in pictures.items()])

    def close(self) -> None:
        with suppress(tf.errors.OpError):
            self._writer.close()

    def _add(self, step: int, summaries: Sequence[Summary]) -> None:
        for summary in summaries:
            event = Event(step=step, wall_time=time.time())
            event.summary.ParseFromString(summary.SerializeToString())
            self._write(event)
        self._writer.flush()

    def _write(self, event: Event) -> None:
        self._writer.write(event.SerializeToString())


def _read_events(paths: Sequence[str]) -> Iterator[Event]:
    for path in paths:
        with suppress(tf.errors.DataLossError):  # a killed process may leave half a record
            yield from tf.compat.v1.train.summary_iterator(path)
