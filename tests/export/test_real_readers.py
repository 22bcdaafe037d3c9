"""Transformers, Optimum and sentence-transformers, on our exports and on folders that we load."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import experiments
from experiments.commands import composition
from experiments.core.backend import tf
from experiments.datasets.examples import Split
from experiments.export import verification
from experiments.features.pipeline import from_padded
from experiments.inference import python_inputs
from experiments.tasks.opening import task_of_run

from support import built, in_peer, task_for

pytestmark = pytest.mark.heavy
REFERENCES = Path(__file__).parents[1] / "models/references"
TEXTS = ["My parcel is late", "Zoë's [SEP] café", "the old bridge was closed " * 9]
CONTEXT = "The lamp was made in Harwick."

PIPELINES = """
import transformers
found = []
for task, folder, inputs in given:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = {load}
    batch = tokenizer(*inputs, padding=True, truncation=True, return_tensors="pt")
    outputs = model(**batch)
    if task == "QuestionAnswering":
        found.append([each.softmax(-1)[0].tolist() for each in (outputs.start_logits, outputs.end_logits)])
    else:
        rows = outputs.logits.softmax(-1).reshape(-1, len(model.config.id2label)).tolist()
        found.append([dict(zip(model.config.id2label.values(), row)) for row in rows])
"""
READERS = {
    "huggingface": ("transformers", "getattr(transformers, 'AutoModelFor' + task).from_pretrained(folder)"),
    "onnx": (
        "optimum",
        "getattr(__import__('optimum.onnxruntime').onnxruntime, "
        "'ORTModelFor' + task).from_pretrained(folder)",
    ),
}


@pytest.mark.parametrize("export_format", READERS)
def test_the_real_reader_gives_the_runs_answers(export_format, run):
    def exported(settings):
        common = (
            f"data=sample trainer.steps=2 optimizer.lr=0.01 task.max_length=32 export_format={export_format}"
        )
        folder = run(settings, *common.split(), "export=true").run
        return experiments.load(folder), f"{folder}/export/{export_format}"

    setups = ["", *(f"model.source={REFERENCES / name}" for name in ("xlm_roberta", "electra", "modernbert"))]
    setups += ["recipe=quick"] * (export_format == "onnx")
    classifiers = [exported(f"task=classify {each}") for each in setups]
    reader, tagger = exported("task=squad"), exported("task=ner")
    environment, load = READERS[export_format]
    given = [["SequenceClassification", folder, [TEXTS]] for _, folder in classifiers]
    given += [
        ["QuestionAnswering", reader[1], ["where", CONTEXT]],
        ["TokenClassification", tagger[1], ["the"]],
    ]
    *classified, (starts, ends), tags = in_peer(environment, PIPELINES.format(load=load), given)
    for (model, _), theirs in zip(classifiers, classified, strict=True):
        assert [each["probabilities"] for each in model.predict(TEXTS)] == [
            pytest.approx(each, abs=1e-4) for each in theirs
        ]
    [answer] = reader[0].predict([("where", CONTEXT)])
    assert answer["probability"] == pytest.approx(np.triu(np.outer(starts, ends))[3:-1, 3:-1].max(), abs=1e-4)
    [tagged] = tagger[0].predict(["the"])
    allowed = {tag: score for tag, score in tags[1].items() if not tag.startswith("I-")}
    assert tagged["tags"] == [max(allowed, key=allowed.get)]


WRITE_SENTENCE_MODELS = """
import torch
from sentence_transformers import SentenceTransformer, models
source, folder, texts = given
torch.manual_seed(0)
linear = models.Dense(12, 8, False, torch.nn.Identity())
kinds = {
    "cls": ([models.Pooling(16, "cls")], {}),
    "several": ([models.Pooling(16, ["max", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"])], {}),
    "prompt": (
        [models.Pooling(16, "mean", include_prompt=False)],
        {"prompts": {"topic": "the price: "}, "default_prompt_name": "topic"},
    ),
    "dense": (
        [models.Pooling(16, "mean"), models.Dense(16, 12), models.Normalize(), linear],
        {"truncate_dim": 6},
    ),
}
found = {}
for name, (modules, options) in kinds.items():
    encoder = models.Transformer(source, max_seq_length=24)
    SentenceTransformer(modules=[encoder, *modules], **options).save(f"{folder}/{name}")
    found[name] = SentenceTransformer(f"{folder}/{name}").encode(texts, normalize_embeddings=True).tolist()
"""
ENCODE = """
from sentence_transformers import SentenceTransformer
folders, texts = given
found = [SentenceTransformer(each).encode(texts, normalize_embeddings=True).tolist() for each in folders]
"""


def our_vectors(task, run=None):
    fitted = task.load(run, {} if run else {"train": task.dataset.for_training()["train"]})
    examples = python_inputs.examples(task.reader, TEXTS[::2])
    padded = verification.padded_features(fitted.featurizer.featurize(examples, Split("test", ())))
    batch = from_padded(**{name: tf.constant(each) for name, each in padded.items()})
    return built(fitted)[0].vectors(batch)["vectors"].numpy()


def test_sentence_encoders_come_in_and_go_out_with_their_own_vectors(toy, run, tmp_path):
    source = toy[0].partition("=")[2]
    theirs = in_peer("transformers", WRITE_SENTENCE_MODELS, [source, tmp_path, TEXTS[::2]])
    tuned = []
    for name, vectors in theirs.items():
        settings = ["task=classify", "recipe=quick", "data=sample", f"model.source={tmp_path / name}"]
        np.testing.assert_allclose(our_vectors(task_for(*settings)), vectors, atol=1e-5, err_msg=name)
        result = run(
            "trainer.steps=3 data.holdout=0 export=true export_format=sentence_transformers", *settings
        )
        tuned.append(result.run)
        ours = [each["probabilities"] for each in experiments.load(result.run).predict(TEXTS)]
        for export_format in ("onnx", "saved_model"):  # which check themselves against the run, on raw text
            experiments.run("mode=export", f"run={result.run}", f"export_format={export_format}")
        again = experiments.load(f"{result.run}/export/onnx").predict(TEXTS)
        assert [each["probabilities"] for each in again] == [pytest.approx(each, abs=1e-4) for each in ours]
    folders = [f"{folder}/export/sentence_transformers" for folder in tuned]
    for folder, vectors in zip(tuned, in_peer("transformers", ENCODE, [folders, TEXTS[::2]]), strict=True):
        task = task_of_run(composition.compose(["mode=predict", f"run={folder}"]))
        np.testing.assert_allclose(our_vectors(task, task.trained), vectors, atol=1e-5, err_msg=folder)


CHANGED_KEYS = [
    ("xlm_roberta", {"pad_token_id": 3, "hidden_act": "swish"}),
    ("camembert", {"layer_norm_eps": 0.1, "hidden_act": "gelu_fast"}),
    ("modernbert", {"hidden_activation": "silu", "classifier_activation": "silu", "norm_eps": 0.1}),
    ("modernbert_cls", {"classifier_activation": "gelu_new", "local_attention": 4}),
    ("deberta_v2", {"conv_act": "silu", "pooler_hidden_act": "gelu_new"}),
    ("mpnet", {"hidden_act": "relu", "pad_token_id": 0}),
    ("electra", {"hidden_act": "tanh"}),
]
LOGITS = """
import torch, transformers
Model = transformers.AutoModelForSequenceClassification
found = [Model.from_pretrained(each)(torch.tensor(given[1])).logits.tolist() for each in given[0]]
"""


def test_config_keys_change_the_output_as_they_do_in_transformers(tmp_path):
    tokens = np.arange(5, 45, dtype=np.int32)[None]
    for name, changes in CHANGED_KEYS:
        path = shutil.copytree(REFERENCES / name, tmp_path / name) / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    folders = [tmp_path / name for name, _ in CHANGED_KEYS]
    for folder, theirs in zip(
        folders, in_peer("transformers", LOGITS, [folders, tokens.tolist()]), strict=True
    ):
        model, _ = built(task_for("task=classify", f"model.source={folder}", "task.max_length=64").load(None))
        ours = model.serve(tf.constant(tokens), tf.ones_like(tokens), tf.zeros_like(tokens))["logits"]
        np.testing.assert_allclose(ours, theirs, atol=2e-5, err_msg=folder.name)
