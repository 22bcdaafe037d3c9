"""What each release stored opens whole. `make_archive.py` made the runs."""

import csv
import json
import os
import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import experiments
from experiments.commands.composition import compose
from experiments.modes.identification import locate_run
from experiments.runs.folder import Run
from experiments.tasks import opening
from experiments.tasks.nq.own_pages import OwnQuestion, page_of
from experiments.tasks.qa.questions import Question

from support import jsonl, largest_gap, run_command, task_for

HEAVY = pytest.mark.heavy
SINCE_1 = ["finished", "interrupted", "lora", "nq", "translation", "mood", "own_parts"]
SINCE_2 = ["quick", "thresholds", "tagger"]
HELD_OUT = ["grouped", "nq_table", "nq_table_interrupted", "squad_table"]
SINCE_3 = ["few_labels", "ranked", "capitals", *HELD_OUT]
ADDED_SINCE_3 = ("start_in_long", "end_in_long", "long-f1")  # to predictions and to scores
STORED = [
    *((1, name) for name in SINCE_1),
    *((2, name) for name in ("finished", *SINCE_2)),
    # Formats 1 and 3 have these too, so the format between them can wait for the full suite.
    *(pytest.param(2, name, marks=HEAVY) for name in ("interrupted", "lora", "nq", "translation", "mood")),
    *((3, name) for name in SINCE_1 + SINCE_2 + SINCE_3),
]


def repeat(command, *more):
    return experiments.run(*command.removeprefix("--config-dir my_conf").split(), *more, config_dir="my_conf")


def leaves(value):
    if isinstance(value, dict):
        return [leaf for key in sorted(value) for leaf in (key, *leaves(value[key]))]
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, list) else [value]


def without_added(fields):
    return {name: value for name, value in fields.items() if name not in ADDED_SINCE_3}


def same_as(expected):
    return pytest.approx(leaves(expected), abs=1e-4)


def checkpoints_in(folder):
    """When each was written, which shows whether anything has been trained since."""
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("weights.safetensors")}


def last_weights(folder):
    return load_file(max(Path(folder).glob("checkpoints/step-*")) / "weights.safetensors")


def predictions_of(folder, test):
    experiments.run("mode=predict", f"run={folder}", f"data.test={test}", "output=again.jsonl")
    return leaves([without_added(prediction) for prediction in jsonl("again.jsonl")])


def scored_ids(folder):
    return [row.get("id") for row in jsonl(Path(folder, "predictions/eval.jsonl"))]


def assert_same_counts(accounts, stored_accounts):
    account, stored = accounts["eval"], stored_accounts["eval"]
    assert account["examples"] == stored["examples"]
    if stored["trained_on"] is not None:  # the release could not tell for a task of any shape
        assert account["trained_on"] == stored["trained_on"]


def column(path, name):
    with open(path) as file:
        return [row[name] for row in csv.DictReader(file)]


@pytest.mark.parametrize(("number", "name"), STORED)
def test_a_run_is_found_by_its_command_and_predicts_the_same(release, number, name, capfd):
    stored = release(number)["runs"][name]
    before = checkpoints_in(stored["folder"])
    result = repeat(stored["command"])
    assert result.run == str(Path(stored["folder"]).resolve())
    if name.endswith("interrupted"):
        assert "Resuming from step 4" in capfd.readouterr().err
        assert repeat(stored["command"]).run == result.run
    else:
        assert checkpoints_in(stored["folder"]) == before
    assert leaves(without_added(result.eval)) == same_as(stored["eval"])
    assert predictions_of(result.run, stored["test"]) == same_as(stored["predictions"])


def test_a_run_is_found_under_the_defaults_of_its_release_and_reads_a_whole_page(format_3):
    stored = format_3["runs"]["nq_table"]

    def finds_it(*more):
        run = locate_run(task_for(*stored["command"].split(), *more)).run
        return run.path == str(Path(stored["folder"]).resolve())

    assert finds_it() and finds_it("task.max_contexts=48") and not finds_it("task.include_unknowns=null")
    [caveat] = [
        text for text in repeat(stored["command"]).details["accounts"]["eval"]["caveats"] if "best" in text
    ]
    assert f"short-text-f1 of {stored['eval']['short-text-f1']:.4f}" in caveat
    page = page_of(OwnQuestion(0, Question("", "where", "A line.\n" * 60, None, "")))
    for typed, unread in [((), 0), (("task.max_contexts=48",), 13)]:
        fitted = opening.load(opening.task_of_run(compose(["mode=serve", f"run={stored['folder']}", *typed])))
        assert fitted.featurizer.of_page(page, is_train=False).metadata["unread"] == unread


def test_a_run_whose_code_had_to_be_upgraded_opens_by_its_folder(format_2, capfd):
    """From format 2 on a user's code is part of a run's identity, so the command starts another run."""
    stored = format_2["runs"]["own_parts"]
    assert predictions_of(stored["folder"], stored["test"]) == same_as(stored["predictions"])
    assert "Your code in my_parts has changed since" in capfd.readouterr().err


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_run_is_known_by_a_callback_that_does_not_say_that_it_only_watches(release, number):
    stored = release(number)["runs"]["interrupted"]
    Path("stop.py").write_text(Path("stop.py").read_text().replace("only_watches", "other"))

    def finds_it(*more):
        run = locate_run(task_for(*stored["command"].split(), *more)).run
        return run.path == str(Path(stored["folder"]).resolve())

    assert finds_it("trainer.callbacks=[stop.AtStepFour]")
    assert not finds_it()


@pytest.mark.heavy
@pytest.mark.parametrize(
    "name",
    [
        *("finished", "few_labels", "ranked", "capitals", *HELD_OUT),
        *("interrupted", "thresholds", "tagger", "lora", "nq", "translation", "mood"),
    ],
)
def test_a_run_is_scored_again_on_the_rows_that_it_was_scored_on(format_3, name):
    stored = format_3["runs"][name]
    if name.endswith("interrupted"):
        resumed = experiments.run(f"run={stored['folder']}")
        assert scored_ids(resumed.run) == stored["scored_ids"]
        assert_same_counts(resumed.details["accounts"], stored["accounts"])
    result = experiments.run("mode=eval", f"run={stored['folder']}")
    assert leaves({key: result.eval[key] for key in stored["eval"]}) == same_as(stored["eval"])
    assert_same_counts(result.details["accounts"], stored["accounts"])


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["nq_table", "squad_table"])
def test_a_run_that_is_extended_keeps_its_held_out_rows(format_3, name):
    stored = format_3["runs"][name]
    result = experiments.run(f"run={stored['folder']}", "trainer.steps=7")
    assert result.details["step"] == 7
    assert scored_ids(result.run) == stored["scored_ids"]


@pytest.mark.parametrize("name", ["lora", "nq", "translation", "mood", "own_parts"])
@pytest.mark.heavy
def test_a_run_is_extended_and_exported(format_1, name, capfd):
    result = experiments.run(f"run={format_1['runs'][name]['folder']}", "trainer.steps=7", "export=true")
    assert "From step 6 on" in capfd.readouterr().err
    exported = {path.name for path in Path(result.run, "export").iterdir()}
    assert exported == ({"saved_model", "huggingface"} if name in ("lora", "mood") else {"saved_model"})


@pytest.mark.parametrize("name", ["finished", "nq", "translation", "mood"])
def test_a_run_gets_a_report(format_1, name):
    stored = format_1["runs"][name]
    experiments.run("mode=report", f"run={stored['folder']}")
    summary = json.loads(Path(stored["folder"], "report/report.json").read_text())
    assert summary["score"] == pytest.approx(stored["eval"][summary["metric"]])
    assert "texts are missing" not in Path(stored["folder"], "report/index.html").read_text()


@pytest.mark.heavy
def test_old_and_new_runs_are_compared_as_one_setting(format_1, tmp_path):
    repeat(format_1["runs"]["finished"]["command"], "seed=1")
    done = run_command("outputs", "--json", module="experiments.compare", cwd=tmp_path)
    tables = {table["task"]: table["rows"] for table in json.loads(done.stdout)["tables"]}
    assert tables.keys() == {"classify", "glue mrpc", "mood", "nq", "translate"}
    assert sorted(row["seeds"] for row in tables["classify"]) == [0, 1, 2]
    assert sum(row["verdict"] in ("worse", "within noise") for row in tables["classify"]) == 1


@pytest.mark.parametrize("number", [pytest.param(1, marks=HEAVY), pytest.param(2, marks=HEAVY), 3])
def test_a_search_goes_on_with_its_trials(release, number):
    search = release(number)["search"].split()[1:]
    before = checkpoints_in("search")
    experiments.sweep(*search, "hydra.sweeper.n_trials=3")
    assert checkpoints_in("search").items() > before.items()
    assert list(experiments.results("search")["status"]) == ["finished"] * 3


def test_a_finished_study_trains_nothing_again_and_gives_the_same_table(format_3):
    study = format_3["study"]
    before = checkpoints_in(".")
    jobs = experiments.run_study(study["file"])
    assert checkpoints_in(".") == before
    assert [[job.stage, job.row, os.path.relpath(job.folder)] for job in jobs.itertuples()] == study["jobs"]
    assert Path("studied/paper/table.csv").read_text() == study["tables"]["table.csv"]
    # The wording of the header and of the notes may change. The rows may not.
    plain, after_mrpc = study["tables"]["table.md"].splitlines()[2:4]
    assert Path("studied/paper/table.md").read_text().splitlines()[2:4] == [plain, after_mrpc]


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("number", "name"),
    [
        *((2, name) for name in ("quick", "thresholds", "own_parts")),
        *((3, name) for name in ("nq_table", "few_labels", "grouped")),
    ],
)
def test_like_gives_the_weights_that_the_release_did(release, number, name):
    """Within rounding, since the archive was made on another processor."""
    stored = release(number)["runs"][name]
    again = experiments.run(f"like={stored['folder']}", config_dir="my_conf")
    assert not Path(again.run).samefile(stored["folder"])
    weights, stored_weights = last_weights(again.run), last_weights(stored["folder"])
    if name == "nq_table":
        # This bias shifts every position's logit alike, so it changes no loss and no answer. Its gradient is
        # only rounding error, which Adam scales up to steps of about 1e-3 that differ between processors.
        del weights["head/span/bias"], stored_weights["head/span/bias"]
        assert again.eval["loss"] == pytest.approx(stored["eval"]["loss"], abs=1e-5)
        settings = Run(again.run).config().task
        assert (settings.max_contexts, settings.include_unknowns) == (48, 0.02)
    assert largest_gap(weights, stored_weights) < 2e-4


@pytest.mark.parametrize("number", [2, 3])
def test_folds_are_found_again_and_pooled(release, number):
    stored = release(number)
    before = checkpoints_in("folds")
    assert len(experiments.sweep(*stored["folds"].split()[1:])) == 3
    assert checkpoints_in("folds") == before
    experiments.run("mode=report", "run=folds", "output=pooled")
    pooled = json.loads(Path("pooled/report.json").read_text())
    assert pooled["score"] == pytest.approx(stored["pooled_score"])


@pytest.mark.parametrize("number", [2, 3])
def test_each_export_predicts_what_its_run_did(release, number):
    import tensorflow as tf

    stored = release(number)["runs"]["finished"]
    exports = Path(stored["folder"], "export")
    texts = column(stored["test"], "text")
    expected = np.array([list(each["probabilities"].values()) for each in stored["predictions"]])
    for name, tolerance in {"huggingface": 1e-4, "onnx": 1e-4, "onnx_int8": 0.05}.items():
        predicted = experiments.load(exports / name).predict(texts)
        np.testing.assert_allclose(
            [list(each["probabilities"].values()) for each in predicted], expected, atol=tolerance
        )
    import tensorflow_text  # noqa: F401  # the model's tokenizer

    served = tf.saved_model.load(str(exports / "saved_model/1")).signatures["serving_default"]
    np.testing.assert_allclose(served(text=tf.constant(texts))["probabilities"], expected, atol=1e-4)


def test_an_export_keeps_its_ranker(format_3):
    stored = format_3["runs"]["ranked"]
    shutil.rmtree("ranker")
    export = Path(stored["folder"], "export/onnx")
    assert predictions_of(export, stored["test"]) == same_as(stored["predictions"])


def test_an_exported_sentence_encoder_is_read_and_written_again_unchanged(format_3):
    exported = Path(format_3["runs"]["quick"]["folder"], "export/sentence_transformers")
    settings = (
        f"recipe=quick task=classify model.source={exported} task.max_length=96 data.train=few.csv "
        "trainer.epochs=0 trainer.precision=float32 export=true export_format=sentence_transformers"
    )
    again = Path(experiments.run(*settings.split()).run, "export/sentence_transformers")
    assert largest_gap(*(load_file(folder / "model.safetensors") for folder in (exported, again))) == 0
    for name in ("modules.json", "1_Pooling/config.json"):
        assert json.loads((again / name).read_text()) == json.loads((exported / name).read_text())


@pytest.mark.heavy
def test_output_that_may_have_been_edited_is_kept_when_it_is_written_again(format_2):
    stored = format_2["runs"]["finished"]
    run = Path(stored["folder"])
    for name in ("report/errors.csv", "export/huggingface/README.md"):
        (run / name).write_text("edited")
    for _ in range(2):
        experiments.run("mode=report", f"run={run}")
        experiments.run("mode=export", f"run={run}", "export_format=huggingface")
        experiments.run("mode=predict", f"run={run}", f"data.test={stored['test']}", "output=predicted")
    for name in ("report/earlier-1/errors.csv", "export/huggingface/earlier-1/README.md"):
        assert (run / name).read_text() == "edited"
    assert not [*Path().rglob("earlier-2"), *Path("predicted").glob("earlier-*")]


@pytest.mark.parametrize("number", [1, 2, 3])
def test_the_archive_holds_no_path_of_any_machine(number):
    with tarfile.open(Path(__file__).with_name(f"format_{number}.tar.gz")) as archive:
        contents = b" ".join(archive.extractfile(member).read() for member in archive if member.isfile())
    assert set(re.findall(rb"""[ '"=](/[a-z][\w-]+)/\w""", contents)) == {b"/release-fixtures"}
