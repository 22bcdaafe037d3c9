"""ONNX exports, read by ONNX Runtime and `tokenizers` as the model card says."""

import json
import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import ModelCard

import experiments
from experiments import UserError

from support import SAMPLES, jsonl, run_script

REFERENCES = Path(__file__).parents[1] / "models/references"
LONG = "the old bridge was closed " * 9
TEXTS = ["my parcel is late", "Zoë's [SEP] <s> café", LONG]
PAIRS = [("a", "my parcel"), (LONG, LONG + "today"), (LONG + "today", LONG), (LONG, "a"), ("a", LONG)]


def follow_card(folder, monkeypatch, texts=None):
    """Runs the card's example, perhaps on other texts, and returns its variables."""
    [code] = re.findall(r"```python\n(.*?)```", Path(folder, "README.md").read_text(), re.DOTALL)
    monkeypatch.chdir(folder)
    variables = {"given": texts}
    exec(re.sub(r"(?m)^texts = .*", "texts = given", code) if texts else code, variables)
    return variables


@pytest.mark.parametrize(
    ("model", "overrides"),
    [
        ("electra", "task=glue task.name=mrpc tuning=adapter"),
        ("deberta_v2", "task=glue task.name=rte task.keep=last"),
        ("modernbert", "task=classify task.kind=multilabel task.thresholds=tuned tuning=lora"),
        ("mpnet", "task=classify task.head=max_mean"),
        ("xlm_roberta", "task=classify task.head=mean"),
    ],
)
@pytest.mark.heavy
def test_the_cards_example_gives_the_runs_probabilities(run, monkeypatch, model, overrides):
    settings = f"{overrides} model.source={REFERENCES / model} data=sample task.max_length=32 trainer.steps=1"
    trained = run(settings, "optimizer.lr=0.01", "export=true", "export_format=onnx").run
    texts = PAIRS if "glue" in overrides else TEXTS
    expected = [list(each["probabilities"].values()) for each in experiments.load(trained).predict(texts)]
    found = follow_card(f"{trained}/export/onnx", monkeypatch, texts)
    np.testing.assert_allclose(found["probabilities"], expected, atol=1e-4)
    assert ("token_type_ids" in found["inputs"]) == (model == "electra")
    again = experiments.load(f"{trained}/export/onnx").predict(texts)
    np.testing.assert_allclose([list(each["probabilities"].values()) for each in again], expected, atol=1e-4)


@pytest.mark.parametrize(
    "overrides",
    [
        "task=squad",
        "task=nq",
        f"task=ner model.source={REFERENCES}/modernbert",
        "task=classify task.kind=regression",
    ],
)
@pytest.mark.heavy
def test_an_export_is_evaluated_as_its_run_is(run, monkeypatch, capsys, overrides):
    result = run(
        overrides, "data=sample", "task.max_length=48", "trainer.steps=1", "export=true", "export_format=onnx"
    )
    scores = experiments.run("mode=eval", f"run={result.run}/export/onnx").eval
    numbers = {name: value for name, value in result.eval.items() if isinstance(value, int | float)}
    assert {name: scores[name] for name in numbers} == pytest.approx(numbers, abs=1e-4)
    capsys.readouterr()
    follow_card(f"{result.run}/export/onnx", monkeypatch)
    assert capsys.readouterr().out


@pytest.mark.parametrize("name", ["onnx_int8", "huggingface", "sentence_transformers"])
@pytest.mark.heavy
def test_an_export_replaces_the_one_before(run, name):
    head = "cls" if name == "huggingface" else "mean"
    trained = run(f"task=classify data=sample task.head={head} trainer.steps=1")
    arguments = "mode=export", f"run={trained.run}", f"export_format={name}"
    [folder] = experiments.run(*arguments).details["folders"]
    files = sorted(Path(folder).rglob("*"))
    Path(folder, "tokenizer.json").unlink()
    assert experiments.run(*arguments).details["folders"] == [folder]
    assert sorted(Path(folder).rglob("*")) == files


@pytest.fixture(scope="module")
def trained(toy, tmp_path_factory):
    """A classifier that tells its classes apart, under a head that Transformers has no class for."""
    folder = tmp_path_factory.mktemp("trained")
    table = shutil.copy(SAMPLES / "tickets/train.csv", folder / "my tickets.csv")
    settings = "task=classify task.head=mean trainer.steps=20 trainer.eval_every=20 optimizer.lr=0.01"
    files = f"data.train={table}", f"data.eval={SAMPLES}/tickets/eval.csv", f"output_dir={folder}"
    return experiments.run(*toy, *settings.split(), *files)


@pytest.mark.heavy
def test_int8_is_scored_and_predicts_without_tensorflow_or_its_run(trained, tmp_path):
    copy = shutil.copytree(trained.run, tmp_path / "run")
    experiments.run("mode=export", f"run={copy}", "export_format=onnx_int8", f"output={tmp_path}/served")
    folder = tmp_path / "served/onnx_int8"
    figures = json.loads((folder / "export.json").read_text())["quantization"]
    assert figures["float32"]["score"] == trained.eval["macro_f1"]
    assert figures["int8"]["bytes"] < figures["float32"]["bytes"]
    copy.rename(tmp_path / "gone")
    script = "import sys, experiments; experiments.run(*sys.argv[1:]); assert 'tensorflow' not in sys.modules"
    run_script(
        script,
        "mode=predict",
        f"run={folder}",
        f"data.test={SAMPLES}/tickets/eval.csv",
        "output=out.jsonl",
        cwd=tmp_path,
    )
    ours, theirs = jsonl(tmp_path / "out.jsonl"), jsonl(tmp_path / "gone/predictions/eval.jsonl")
    assert len({row["label"] for row in theirs}) == 4  # or a constant answer would agree with them
    assert sum(one["label"] == other["label"] for one, other in zip(ours, theirs, strict=True)) >= 38
    assert experiments.run("mode=eval", f"run={folder}").eval["macro_f1"] == figures["int8"]["score"]
    with pytest.raises(UserError, match="is an ONNX export"):
        experiments.run(f"run={folder}")
    (folder / "model.onnx").write_bytes((folder / "model.onnx").read_bytes()[:-9] + b"damaged!!")
    with pytest.raises(UserError, match="Export it again"):
        experiments.load(folder)


@pytest.mark.parametrize(
    "overrides",
    ["task=demo", "task=squad", "task=translate model=transformer_tiny model.source=null model.layers=1"],
)
@pytest.mark.heavy
def test_a_saved_models_card_runs(run, monkeypatch, capsys, overrides):
    trained = run(overrides, "data=sample", "trainer.steps=1", "export=true", "export_format=saved_model").run
    capsys.readouterr()  # only what the card's example prints counts
    follow_card(f"{trained}/export/saved_model/1", monkeypatch)
    assert capsys.readouterr().out


def test_the_folder_and_its_card_suit_their_readers(trained, tmp_path):
    experiments.run("mode=export", f"run={trained.run}", "export_format=onnx", f"output={tmp_path}")
    folder = tmp_path / "onnx"
    config = json.loads((folder / "config.json").read_text())
    assert config["architectures"] == ["BertForSequenceClassification"]
    # What Text Embeddings Inference cannot start without.
    assert config.keys() >= {
        "model_type",
        "max_position_embeddings",
        "hidden_size",
        "num_hidden_layers",
        "label2id",
    }
    card = ModelCard.load(folder / "README.md")
    assert card.data.pipeline_tag == "text-classification"
    scores = {score.metric_type: score.metric_value for score in card.data.eval_results}
    assert scores["accuracy"] == trained.eval["accuracy"]
    assert "my tickets.csv" in card.content and not re.search(r"[ =\[']/\w", card.content)
    [loop] = [node for node in onnx.load(folder / "model.onnx").graph.node if node.op_type == "Loop"]
    operators = Counter(node.op_type for node in loop.attribute[0].g.node)
    assert (operators["Attention"], operators["SkipLayerNormalization"], operators["Softmax"]) == (1, 2, 0)
