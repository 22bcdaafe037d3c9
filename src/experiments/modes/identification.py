"""The identity of the run that a command asks for."""

import codecs
import dataclasses
from collections.abc import Mapping, Sequence

from experiments.config.names import is_import_path
from experiments.config.schema import Config, flatten
from experiments.core import fingerprints
from experiments.core.console import log
from experiments.core.json_values import JsonObject
from experiments.datasets.examples import Split
from experiments.readers import tables, text
from experiments.runs.folder import Run
from experiments.runs.identity import SECTIONS, Identity
from experiments.tasks import datasets, splits
from experiments.tasks.protocols import AnyTask


def identities_for(task: AnyTask, found: Mapping[str, Split]) -> list[Identity]:
    """First that of a new run. Then as earlier releases knew it: with idle keys, and held out row by row."""
    weights, tokenizer, files = (
        task.weights_fingerprint(),
        task.tokenizer_fingerprint(),
        datasets.file_fingerprints(task.reader, found.values()),
    )
    others = {}
    for name, path in task.other_inputs().items():
        others[name] = files[path] = fingerprints.of_files([path], task.config.cache)
    if pool := splits.unlabelled(task.reader):
        others["unlabelled"] = datasets.fingerprint(task.reader, pool)
        files |= datasets.file_fingerprints(task.reader, [pool])

    def of(config: Config) -> Identity:
        reader = type(task)(config).reader
        data = {name: datasets.fingerprint(reader, split) for name, split in found.items()}
        partition = "".join(datasets.partition(reader, found[name]) for name in found.keys() & {"eval"})
        return Identity.of(config, data | others, weights, tokenizer, files, partition)

    neutral = _without_idle_keys(task, found)
    configs = [neutral] if neutral == task.config else [neutral, task.config]
    known = list(map(of, configs))
    is_older_possible = known[0].partition and "data.by_row" not in task.config.typed
    return [*known, *map(of, map(held_out_by_row, configs))] if is_older_possible else known


def held_out_by_row(config: Config) -> Config:
    return dataclasses.replace(config, data=dataclasses.replace(config.data, by_row=True))


def _without_idle_keys(task: AnyTask, found: Mapping[str, Split]) -> Config:
    config = task.config
    changes = {name: getattr(config, name).neutral_values() for name in SECTIONS}
    if not is_import_path(config.task._target_):  # the user's own task may read any key
        changes["data"] |= _neutral_data(task, found)
    if "eval" not in found:
        changes["trainer"]["eval_limit"] = None
    values, neutral = flatten(config.as_dict()), flatten(changes)
    if idle := [key for key in config.typed if key in neutral and neutral[key] != values[key]]:
        log.info(
            "This run is the same with or without %s.", ", ".join(f"{key}={values[key]}" for key in idle)
        )
    return dataclasses.replace(
        config, **{name: dataclasses.replace(getattr(config, name), **own) for name, own in changes.items()}
    )


def _neutral_data(task: AnyTask, found: Mapping[str, Split]) -> JsonObject:
    data, suffixes = task.config.data, {text.suffix(file) for split in found.values() for file in split.files}
    holds_out = any(split.share != "all" for split in found.values())
    is_unused = {
        "holdout": bool(data.folds) or (not holds_out and "eval" in found),
        "min_holdout": "eval" in found,
        "seed": not (holds_out or data.limit or data.train_limit or task.samples_features),
        "sheet": suffixes.isdisjoint(tables.WORKBOOKS),
        "quoted": suffixes.isdisjoint(tables.DELIMITED),
        "escape": suffixes.isdisjoint(tables.DELIMITED),
        "encoding": codecs.lookup(data.encoding).name in ("utf-8", "utf-8-sig"),
    }
    usual = {
        "holdout": 0.1,
        "min_holdout": None,
        "seed": 0,
        "sheet": None,
        "quoted": None,
        "escape": None,
        "encoding": "utf-8",
    }
    return {key: value for key, value in usual.items() if is_unused[key]}


def warn_of_changes_since(model: Run, config: Config, identities: Sequence[Identity]) -> None:
    """For `like=`: the same paths may no longer hold what that run read."""
    stored, then, now = Identity.stored(model), model.config(), identities[0]
    if then.model.source == config.model.source and stored.weights != now.weights:
        log.warning("The weights in %s have changed since the run %s.", config.model.source, model.path)
    paths = ("path", "train", "eval", "test", "sample")
    if any(getattr(then.data, key) != getattr(config.data, key) for key in paths):
        return
    is_same_selection = then.data == config.data and then.task == config.task
    if stored.files:
        changed = [path for path, content in now.files.items() if stored.files.get(path, content) != content]
        changed += (
            sorted(now.files.keys() ^ stored.files.keys())
            if is_same_selection and now.data.keys() == stored.data.keys()
            else []
        )
    else:  # format 1 knows only the splits
        changed = (
            list(now.files)
            if is_same_selection and all(each.data != stored.data for each in identities)
            else []
        )
    if changed:
        log.warning("The data has changed since the run %s: %s.", model.path, ", ".join(changed))
