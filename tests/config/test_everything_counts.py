"""Changes each key of the schema in turn. What leaves a run's or a cache entry's key alone changes nothing.

Other values are made from each field's type, so a new key or task needs no entry here.
"""

import dataclasses
import functools
import shutil
import typing
from contextlib import suppress
from pathlib import Path

import pytest

from experiments import UserError
from experiments.commands import composition
from experiments.config import method_settings, names
from experiments.config.roles import INPUT, Spelling, settings_of, spellings
from experiments.config.validation import validate
from experiments.features import cache
from experiments.modes import runner
from experiments.modes.identification import RunRequest
from experiments.tasks.opening import make_task

from support import ROOT, SAMPLES, largest_gap, last_weights
from toy_models import write_toy_bert

TASKS = sorted(path.stem for path in (ROOT / "conf/task").glob("*.yaml"))
WIDEST = "classify"  # the task on which the keys that all tasks share are changed
TABLE = SAMPLES / "tickets/train.csv"
# Steps that move the weights far, while rounding in a gradient near zero does not.
BOLD_STEPS = ["optimizer.lr=0.02", "optimizer.epsilon=1e-3"]
# Names that a key must be able to resolve, where its type says only that they are text.
NAMES = {
    "task.loss": "focal",
    "task.head": "mean",
    "data.encoding": "cp1252",
    "data.fields": "{text:message}",
    "export_format": "huggingface",
    "model.family": "experiments.models.families.bert.FAMILY",
    "trainer.callbacks": "tf_keras.callbacks.Callback",
}
# Further commands, in which a key takes effect that has none in its task's plain one.
CONTEXTS = {
    "classify": [
        f"data.train={TABLE} trainer.epochs=1 tuning=lora schedule=cyclic task.head=mean",
        f"data.train={TABLE} data.folds=3 task.kind=multilabel",
        "data=sample data.eval={workbook}",
        "data=sample model.source={deep}",
    ],
    "nq": [
        "data=sample task.ranker={encoder}",
        f"data=sample data.corpus={SAMPLES}/retrieve/corpus "
        "task.ranker={encoder} task.retriever={encoder}",
    ],
    "retrieve": ["data=sample task.reranker={encoder}"],
}


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    """One of each kind of file that a key may name."""
    folder = tmp_path_factory.mktemp("inputs")
    encoder = write_toy_bert(folder / "encoder", layers=1, hidden=8, head=["LABEL_0"])
    (folder / "table.csv").write_text("".join(TABLE.read_text().splitlines(keepends=True)[:60]))
    (folder / "vocab.txt").write_text((encoder / "vocab.txt").read_text().replace("\na\nb\n", "\nb\na\n"))
    (folder / "book.xlsx").touch()
    write_toy_bert(folder / "deep", layers=3, hidden=8)
    files = {"table": "table.csv", "encoder": "encoder", "vocab": "vocab.txt", "workbook": "book.xlsx"}
    return {kind: str(folder / name) for kind, name in (files | {"deep": "deep"}).items()}


@pytest.fixture(scope="module")
def teachers(toy, tmp_path_factory):
    """Two runs with different weights."""
    command = [*toy, f"output_dir={tmp_path_factory.mktemp('teachers')}", "trainer.steps=0"]
    return [runner.run(composition.compose([*command, f"seed={seed}"])).run for seed in (1, 2)]


def command_for(task, toy, text="data=sample trainer.steps=3"):
    """Without dropout, whose masks depend on how a batch is split, and so short that texts are cut."""
    model = [*toy, "model.dropout=0", "model.head_dropout=0"]
    if composition.compose([f"task={task}"]).model.generates:
        model = ["model=transformer_tiny", "model.layers=1", "model.dropout=0", "task.vocab_size=200"]
    return composition.compose([f"task={task}", *model, "task.max_length=20", *BOLD_STEPS, *text.split()])


def examples_of(annotation, current, texts):
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        return list(parts)
    if origin is tuple:
        return [[item] * (1 if ... in parts else len(parts)) for item in examples_of(parts[0], None, texts)]
    if origin is dict:
        return [(current or {}) | {"other": item} for item in examples_of(parts[1], None, texts)]
    if parts:
        options = parts[:1] if origin is typing.Annotated else parts
        return [example for option in options for example in examples_of(option, current, texts)]
    number = current if isinstance(current, int | float) else 0
    # A small number comes first, since a limit shows only where it is reached.
    by_type = {
        bool: [True, False],
        int: [2, number + 2, number * 2, 40],
        float: [number / 2, number + 0.01],
        str: texts,
    }
    return by_type.get(annotation, [])


def other_values(setting, paths):
    if setting.key == "method":
        return [{"ema": {"_target_": "ema"}}]
    texts = [NAMES.get(setting.key, "other")]
    if setting.key.endswith("._target_") and setting.key.startswith(("task.", "method.")):
        texts = [names.BUILT_IN[f"{setting.key.partition('.')[0]}._target_"].format(setting.value)]
    elif {Spelling.PATH, Spelling.PATH_OR_NAME} & set(spellings(setting.field.type)):
        texts = paths
    values = examples_of(setting.field.type, setting.value, texts)
    return [value for value in values if value != setting.value]


def paths_to_try(setting, inputs, folder):
    return list(inputs.values()) if setting.has(INPUT) else [str(folder / setting.key)]


def changed(config, key, value):
    """Raises `UserError` unless that makes a valid command to train."""
    values = config.as_dict()
    *sections, name = key.split(".")
    functools.reduce(dict.get, sections, values)[name] = value
    if not (config := validate(values)).needs.trains:
        raise UserError("It does not train.")
    return config


def sort_out(config, settings, key_of, paths):
    """The keys that change `key_of(config)`, and a few configs in which all the others are changed."""
    original, bearing, batches = key_of(config), set(), []
    for setting in settings:
        effects = []
        for value in other_values(setting, paths(setting)):
            with suppress(UserError):
                effects.append((value, key_of(changed(config, setting.key, value)) != original))
                if effects[-1][1]:
                    bearing.add(setting.key)
                    break
        if effects and not effects[0][1]:
            for index, batch in enumerate(batches):
                with suppress(UserError):
                    if key_of(joined := changed(batch, setting.key, effects[0][0])) == original:
                        batches[index] = joined
                        break
            else:
                batches.append(changed(config, setting.key, effects[0][0]))
    return bearing, batches


@functools.cache
def shared_keys():
    return {setting.key for setting in settings_of(composition.compose([f"task={WIDEST}"]))}


def keys_to_change(task, config):
    return [
        setting
        for setting in settings_of(config)
        if task == WIDEST or setting.key.startswith("task.") or setting.key not in shared_keys()
    ]


def scores_of(result):
    return {name: score for name, score in result.eval.items() if not isinstance(score, dict | list)}


def terms_of(config):
    """What tells finished runs apart, and with that the rows of a comparison."""
    return RunRequest(make_task(config)).spellings[0].terms


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.slow
def test_a_key_changes_the_run_or_says_why_not_and_changes_nothing(task, toy, paths, tmp_path):
    config = changed(command_for(task, toy), "output_dir", str(tmp_path / "first"))
    settings, first_run = keys_to_change(task, config), functools.cache(lambda: runner.run(config))

    def paths_for(setting):
        return [first_run().run] if setting.key == "like" else paths_to_try(setting, paths, tmp_path)

    bearing, batches = sort_out(config, settings, terms_of, paths_for)
    for number, batch in enumerate(batches):
        again = runner.run(changed(batch, "output_dir", str(tmp_path / f"batch-{number}")))
        assert again.run != first_run().run
        assert largest_gap(last_weights(again), last_weights(first_run())) < 1e-5, batch
        assert scores_of(again) == pytest.approx(scores_of(first_run()), abs=1e-4)
    for context in CONTEXTS.get(task, ()):
        other = command_for(task, toy, context.format(**paths))
        left = [
            setting
            for setting in keys_to_change(task, other)
            if not (setting.key in bearing or setting.exemption)
        ]
        bearing |= sort_out(other, left, terms_of, paths_for)[0]
    silent = {
        setting.key for setting in settings if other_values(setting, ["path"]) and not setting.exemption
    }
    assert silent - bearing - (set() if task == WIDEST else shared_keys()) == set()


@pytest.mark.parametrize("method", names.built_in_modules("method._target_"))
@pytest.mark.slow
@pytest.mark.heavy
def test_each_key_of_a_method_changes_the_run(method, toy, teachers):
    plain, prefix = terms_of(command_for(WIDEST, toy)), f"method.{method}."
    inputs = [
        f"{prefix}{setting.name}={teachers[0]}"
        for setting in method_settings.fields_of(names.locate(method, "method._target_"))
        if setting.default is dataclasses.MISSING
    ]
    config = command_for(WIDEST, toy, " ".join(["data=sample trainer.steps=3", f"method={method}", *inputs]))
    assert terms_of(config) != plain
    settings = [setting for setting in settings_of(config) if setting.key.startswith(prefix)]
    bearing, _ = sort_out(config, settings, terms_of, lambda _: teachers[1:])
    assert bearing == {setting.key for setting in settings if setting.exemption in (None, INPUT)}


@pytest.mark.slow
def test_a_teacher_counts_by_its_content_wherever_it_lies(toy, teachers, tmp_path):
    def terms():
        return terms_of(command_for(WIDEST, toy, f"data=sample method=distill method.distill.teacher={copy}"))

    original = terms_of(
        command_for(WIDEST, toy, f"data=sample method=distill method.distill.teacher={teachers[0]}")
    )
    copy = shutil.copytree(teachers[0], tmp_path / "copy")
    (copy / "notes.txt").write_text("No part of the model.")
    assert terms() == original
    shutil.copytree(teachers[1], copy, dirs_exist_ok=True)
    assert terms() != original


def test_the_keys_that_only_some_commands_take_are_walked(toy, two_layers):
    config = command_for(WIDEST, toy, f"data=sample tuning=lora {two_layers}")
    keys = {"model.keep_layers", "tuning.alpha", "tuning.targets"}
    settings = [setting for setting in settings_of(config) if setting.key in keys]
    assert sort_out(config, settings, terms_of, lambda _: [])[0] == keys


def features_key(config):
    task = make_task(config)
    splits = task.dataset.for_training()
    featurizer = task.fit(splits).featurizer
    return {
        name: Path(cache.folder_of(task.dataset, featurizer, split)).name for name, split in splits.items()
    }


def feature_bytes(config, cache_dir):
    task = make_task(changed(config, "cache_dir", str(cache_dir)))
    splits = task.dataset.for_training()
    prepared = cache.prepare(task.dataset, task.fit(splits).featurizer, splits)
    files = {name: sorted(Path(features.folder).glob("[!.]*")) for name, features in prepared.items()}
    return {name: {file.name: file.read_bytes() for file in files[name]} for name in files}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.slow
def test_a_key_changes_the_cache_entry_or_no_byte_of_the_features(task, toy, paths, tmp_path):
    config = command_for(task, toy)
    settings = keys_to_change(task, config)
    settings += [setting for setting in settings_of(config) if "seed" in setting.key and task != WIDEST]
    bearing, batches = sort_out(
        config, settings, features_key, lambda setting: paths_to_try(setting, paths, tmp_path)
    )
    assert "task.max_length" in bearing
    assert batches
    expected = feature_bytes(config, tmp_path / "first")
    assert all(expected.values())
    for number, batch in enumerate(batches):
        assert feature_bytes(batch, tmp_path / f"batch-{number}") == expected, batch
