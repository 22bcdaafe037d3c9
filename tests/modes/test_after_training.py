"""`like=`, `mode=list`, `mode=clean`, and what `mode=predict` adds when asked."""

import csv
import os
import shutil
import time
from pathlib import Path

import pytest
from safetensors.numpy import load_file, save_file

import experiments
from experiments import UserError
from experiments.commands import composition
from experiments.core.lease import Lease

from support import SAMPLES, largest_gap, last_weights
from toy_models import write_toy_bert


@pytest.mark.heavy
def test_like_trains_the_same_weights_again_and_takes_overrides(run, tmp_path, caplog):
    shutil.copy(SAMPLES / "tickets/train.csv", tmp_path / "t.csv")
    model = run(f"task=classify data.train={tmp_path}/t.csv trainer.steps=3 seed=4 trainer.batch_size=5")
    again = experiments.run(f"like={model.run}")
    assert again.run != model.run and largest_gap(last_weights(again), last_weights(model)) == 0
    assert experiments.run(f"like={model.run}").run == again.run
    assert "has changed" not in caplog.text

    other = composition.compose([f"like={model.run}", "model=minilm", "schedule=cosine", "seed=5"])
    assert (other.seed, other.trainer.batch_size, other.schedule._target_) == (5, 5, "cosine")
    assert (other.model.source.rpartition("/")[2], other.optimizer.lr) == ("all-MiniLM-L6-v2", 1e-4)

    with open(tmp_path / "t.csv", "a") as file:
        file.write("one more row,billing\n")
    assert (
        experiments.run(f"like={model.run}", f"run={tmp_path}/here", "trainer.steps=0").run
        == f"{tmp_path}/here"
    )
    assert f"The data has changed since the run {model.run}: {tmp_path}/t.csv" in caplog.text


@pytest.mark.heavy
def test_a_cleaned_run_does_all_but_train(run, tmp_path):
    cache, outputs = tmp_path / "cache", f"output_dir={tmp_path}/outputs"
    settings = f"trainer.steps=3 trainer.eval_every=1 trainer.metric=loss optimizer.lr=0.3 cache_dir={cache}"
    cleaned, live = run(settings), run(settings, "trainer.steps=0")
    stale, mine = cache / "features" / ("a" * 32) / "done", cache / "features" / "my notes"
    for path in (stale, mine):
        path.parent.mkdir(exist_ok=True)
        path.write_text("old")
        os.utime(path, (time.time() - 40 * 86400,) * 2)

    def files():
        return {path for path in tmp_path.rglob("*") if path.is_file() and ".lease" not in path.parts}

    before = files()
    assert "Would remove" in experiments.run("mode=clean", outputs, f"cache_dir={cache}").details["text"]
    assert files() == before
    with Lease(live.run):
        experiments.run("mode=clean", outputs, f"cache_dir={cache}", "confirm=true")
    assert all(path == stale or Path(cleaned.run, "checkpoints") in path.parents for path in before - files())
    assert not stale.exists()
    assert [path.name for path in Path(cleaned.run).glob("checkpoints/*/*.safetensors")] == [
        "weights.safetensors"
    ]

    listed = experiments.run("mode=list", outputs).details["runs"]
    assert [(each["folder"], each["status"]) for each in listed] == [
        (cleaned.run, "finished, cleaned"),
        (live.run, "finished"),
    ]
    assert (
        listed[0]["score"]
        == cleaned.eval["loss"]
        == pytest.approx(experiments.run("mode=eval", f"run={cleaned.run}").eval["loss"])
    )
    assert run(settings, "export=true", "export_format=huggingface").run == cleaned.run
    with pytest.raises(UserError, match="mode=clean removed its optimizer's state"):
        experiments.run(f"run={cleaned.run}", "trainer.steps=5")


def test_predictions_abstain_and_keep_the_inputs_columns(run, tmp_path):
    trained = run("task=classify data=sample trainer.steps=1").run
    (tmp_path / "new.csv").write_text("customer,text,label\n007,my parcel is late,old\n=A1, refund me ,\n")
    model = experiments.load(trained)
    plain = model.predict(["my parcel is late", "refund me"])
    sure = [max(each["probabilities"].values()) for each in plain]
    least = sum(sure) / 2
    labels = [each["label"] if own >= least else None for each, own in zip(plain, sure, strict=True)]
    assert labels.count(None) == 1 and "confidence" not in plain[0]

    files = f"data.test={tmp_path}/new.csv", f"output={tmp_path}/out.csv"
    experiments.run("mode=predict", f"run={trained}", *files, f"abstain_below={least}", "keep_columns=true")
    with open(tmp_path / "out.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0])[:6] == ["customer", "text", "input_label", "id", "label", "confidence"]
    assert [(row["customer"], row["label"] or None) for row in rows] == list(
        zip(["007", "'=A1"], labels, strict=True)
    )
    assert [float(row["confidence"]) for row in rows] == pytest.approx(sure)
    given = [{"text": "my parcel is late", "n": 1}, {"text": "refund me", "n": 2}]
    found = model.predict(given, abstain_below=least, keep_columns=True)
    assert [(each["n"], each["label"]) for each in found] == list(zip([1, 2], labels, strict=True))


@pytest.mark.parametrize("task", ["squad", "nq"])
@pytest.mark.heavy
def test_an_answer_has_its_offsets_and_a_probability(run, task, tmp_path):
    context = "The  lamp 😀 was built\n\nin Harwick by a baker."
    # Every validation row has an answer, so the threshold does not decline this question.
    rows = tmp_path / "rows.csv"
    rows.write_text(f'question,context,answer\nWhere?,"{context}",Harwick\n', encoding="utf-8")
    trained = run(f"task={task} data.train={rows} data.eval={rows} task.max_length=64 trainer.steps=0").run
    [answer] = experiments.load(trained).predict([("Where?", context)])
    assert (
        context[answer["start"] : answer["end"]].split()
        == (answer.get("answer") or answer["short_answer_text"]).split()
    )
    assert 0 < answer["probability"] < 1


@pytest.mark.slow
def test_load_takes_a_model_with_a_trained_head(tmp_path):
    folder = write_toy_bert(
        tmp_path / "tuned", head=["no", "yes"], architectures=["BertForSequenceClassification"]
    )
    assert list(experiments.load(folder).predict(["a text"])[0]["probabilities"]) == ["no", "yes"]
    with pytest.raises(UserError, match="has no trained head"):
        experiments.load(write_toy_bert(tmp_path / "plain"))


@pytest.mark.heavy
@pytest.mark.hub("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
def test_load_takes_a_hub_id():
    model = experiments.load("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    assert [each["label"] for each in model.predict(["A joy.", "A bore."])] == ["POSITIVE", "NEGATIVE"]


def test_like_warns_of_other_weights_only_if_their_files_changed(run, toy, tmp_path, caplog):
    source = Path(shutil.copytree(toy[0].partition("=")[2], tmp_path / "weights"))
    command = f"like={run(f'trainer.steps=0 model.source={source}').run}", "mode=check", "model.keep_layers=1"
    experiments.run(*command)
    assert "have changed" not in caplog.text
    weights = load_file(source / "model.safetensors")
    save_file({name: 2 * value for name, value in weights.items()}, source / "model.safetensors")
    experiments.run(*command)
    assert f"The weights in {source} have changed" in caplog.text
