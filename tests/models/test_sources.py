"""Checkpoints and records that other programs wrote."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from official.legacy.bert import configs as legacy_configs
from safetensors.numpy import load_file, save_file

import experiments
from experiments import UserError
from experiments.core.backend import tf
from experiments.core.console import start_logging
from experiments.export.verification import random_tokens
from experiments.features import pipeline
from experiments.kernels.dropout import NO_DROPOUT
from experiments.models import tf_checkpoints, tokenizer_files
from experiments.models.packing import Packing
from experiments.models.tokenizer import Tokenizer

from support import built, examples_of, fitted_to_data, largest_gap, task_for
from toy_models import toy_vocabulary, write_toy_bert

# isort: split
from official.nlp.data import classifier_data_lib
from official.nlp.modeling import networks
from official.nlp.tools import export_tfhub_lib, tokenization

SIZES = {
    "hidden_size": 12,
    "num_layers": 2,
    "num_attention_heads": 3,
    "inner_dim": 20,
    "max_sequence_length": 64,
}


def randomized(encoder):
    encoder(dict.fromkeys(("input_word_ids", "input_mask", "input_type_ids"), tf.ones([1, 2], tf.int32)))
    random = np.random.default_rng(0)
    for weight in encoder.weights:
        weight.assign(random.normal(float("gamma" in weight.name), 0.3, weight.shape))
    return encoder


def assert_equals_garden(source, encoder):
    task = task_for(f"model.source={source}")
    model, parameters = built(task.load(None))
    assert parameters.new == ["head/classifier/kernel", "head/classifier/bias"]
    inputs = {name: tf.constant(value) for name, value in random_tokens(100, 64).items()}
    theirs = encoder(
        {
            "input_word_ids": inputs["tokens"],
            "input_mask": inputs["mask"],
            "input_type_ids": inputs["segments"],
        }
    )
    packing, real = Packing(pipeline.from_padded(**inputs)), inputs["mask"].numpy() == 1
    ours = packing.by_feature(model._encoder(packing, NO_DROPOUT)).numpy()
    np.testing.assert_allclose(ours[real], theirs["sequence_output"].numpy()[real], atol=2e-5)
    np.testing.assert_allclose(
        model._head._pooler(ours[:, 0], NO_DROPOUT), theirs["pooled_output"], atol=2e-5
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("network", "root"), [("BertEncoder", "model"), ("BertEncoder", "encoder"), ("BertEncoderV2", "encoder")]
)
def test_with_model_gardens_weights_the_encoder_equals_theirs(tmp_path, network, root):
    encoder = randomized(getattr(networks, network)(len(toy_vocabulary()), **SIZES, dict_outputs=True))
    prefix = tf.train.Checkpoint(**{root: encoder}).save(str(tmp_path / "bert_model.ckpt"))
    (tmp_path / "vocab.txt").write_text("\n".join(toy_vocabulary()))
    assert_equals_garden(tmp_path, encoder)
    if network == "BertEncoder":  # published checkpoints are known only by their keys
        shapes = tf.train.load_checkpoint(prefix).get_variable_to_shape_map()
        assert tf_checkpoints._garden_keys_by_place(shapes) == tf_checkpoints.BertCheckpoint(prefix).keys


@pytest.mark.heavy
@pytest.mark.slow
def test_a_tf_hub_saved_model_loads(tmp_path):
    config = legacy_configs.BertConfig(
        len(toy_vocabulary()), 12, 2, 3, 20, max_position_embeddings=64, type_vocab_size=2
    )
    encoder = export_tfhub_lib.get_bert_encoder(config)
    prefix = tf.train.Checkpoint(encoder=randomized(encoder)).save(str(tmp_path / "ckpt"))
    (tmp_path / "vocab.txt").write_text("\n".join(toy_vocabulary()))
    export_tfhub_lib.export_model(
        str(tmp_path / "hub"),
        bert_config=config,
        model_checkpoint_path=prefix,
        with_mlm=False,
        vocab_file=str(tmp_path / "vocab.txt"),
        do_lower_case=True,
    )
    assert_equals_garden(tmp_path / "hub", encoder)


@pytest.mark.heavy
def test_googles_original_folder_loads_and_trains(data, tmp_path):
    folder = shutil.copytree(data / "tf1_bert_toy", tmp_path / "bert [toy]")
    weights = (
        task_for(f"model.source={folder}/bert_model.ckpt", "task.max_length=16")
        .load(None)
        .model.initial_weights()
    )
    reader = tf.train.load_checkpoint(str(data / "tf1_bert_toy/bert_model.ckpt"))
    assert len(weights) == sum(
        name.startswith("bert/") and "adam" not in name for name in reader.get_variable_to_shape_map()
    )
    for ours, theirs in {
        "layer_1/attention_output": "layer_1/attention/output/dense",
        "layer_0/intermediate": "layer_0/intermediate/dense",
    }.items():
        assert (weights[f"encoder/{ours}/kernel"] == reader.get_tensor(f"bert/encoder/{theirs}/kernel")).all()
    assert (
        experiments.run(
            f"model.source={folder}", "task.max_length=16", "trainer.steps=1", f"output_dir={tmp_path}"
        ).eval["examples"]
        == 40
    )


def test_the_bert_joint_checkpoint_loads_with_its_heads(data, tmp_path):
    real = tf.train.load_checkpoint(str(data / "nq/bert_joint.ckpt")).get_variable_to_shape_map()
    keys = tf_checkpoints.google_keys(real)
    assert set(keys.values()) == {
        name for name in real if not name.endswith(("adam_m", "adam_v", "global_step"))
    }

    # The same names, with weights, at a size that fits a test.
    smaller, random = {1024: 8, 4096: 16}, np.random.default_rng(0)
    tensors = {
        key: random.normal(size=[smaller.get(n, n) for n in real[key]]).astype(np.float32)
        for key in keys.values()
    }
    tf.raw_ops.SaveV2(
        prefix=str(tmp_path / "bert_joint.ckpt"),
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=list(tensors.values()),
    )
    sizes = {
        "vocab_size": 30522,
        "hidden_size": 8,
        "num_hidden_layers": 24,
        "num_attention_heads": 2,
        "intermediate_size": 16,
    }
    (tmp_path / "bert_config.json").write_text(json.dumps(sizes))
    shutil.copy(data / "nq/vocab-nq.txt", tmp_path)
    task = task_for("task=nq", f"model.source={tmp_path}")
    _, parameters = built(task.load(None))
    assert parameters.new == []
    assert (
        parameters.variables["head/answer_type/kernel"].numpy() == tensors["answer_type_output_weights"].T
    ).all()
    assert (parameters.variables["head/span/kernel"].numpy() == tensors["cls/nq/output_weights"].T).all()


@pytest.mark.heavy
def test_model_gardens_records_give_the_features_that_their_texts_do(toy, run, tmp_path):
    texts = task_for(*toy, "task=glue", "task.name=mrpc", "data=sample", "task.max_length=20")
    examples = examples_of(texts)
    tokenizer = tokenization.FullTokenizer(toy[0].partition("=")[2] + "/vocab.txt")
    theirs = [
        classifier_data_lib.InputExample(str(n), each.text, each.pair, each.label)
        for n, each in enumerate(examples)
    ]
    for name in ("MRPC_train.tf_record", "MRPC_eval.tf_record"):
        classifier_data_lib.file_based_convert_examples_to_features(
            theirs, ["0", "1"], 20, tokenizer, str(tmp_path / name)
        )
    (tmp_path / "MRPC_meta_data").write_text(
        json.dumps({"task_type": "bert_classification", "num_labels": 2, "max_seq_length": 20})
    )
    records = task_for(*toy, "task=classify", f"data.path={tmp_path}")
    [split, _] = records.reader.native(str(tmp_path))
    of_records = fitted_to_data(records).featurizer.featurize(examples_of(records), split)
    of_texts = texts.load(None).featurizer.featurize(examples, split)
    assert [each.features for each in of_records] == [each.features for each in of_texts]
    assert run(f"task=classify data.path={tmp_path} trainer.steps=1").eval["examples"] == len(examples)


def test_a_trained_head_is_loaded_by_its_label_names(tmp_path):
    def classifier(name, labels):
        folder = write_toy_bert(tmp_path / name, head=labels)
        weights = (
            task_for("task=glue", "task.name=sst2", f"model.source={folder}")
            .load(None)
            .model.initial_weights()
        )
        return weights.get("head/classifier/kernel"), load_file(folder / "model.safetensors")[
            "classifier.weight"
        ].T

    ours, stored = classifier("reversed", ["POSITIVE", "NEGATIVE"])
    assert (ours == stored[:, ::-1]).all()
    assert classifier("other", ["spam", "ham"])[0] is None
    with pytest.raises(UserError, match="no trained head for this task"):
        experiments.run(
            "mode=eval", "task=glue", "task.name=sst2", "data=sample", f"model.source={tmp_path}/other"
        )


@pytest.mark.heavy
@pytest.mark.hub("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
def test_a_fine_tuned_hub_model_evaluates_without_a_run():
    source = "model.source=distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    assert experiments.run("mode=eval", "task=imdb", "data=sample", source).eval["accuracy"] == 1


def test_a_missing_weight_or_a_pickle_is_an_error_and_a_config_alone_is_not(run, tmp_path, capfd):
    folder = write_toy_bert(tmp_path / "model")
    tensors = load_file(folder / "model.safetensors")
    save_file(
        {name: value for name, value in tensors.items() if "layer.1.output.dense.bias" not in name},
        folder / "model.safetensors",
    )
    with pytest.raises(UserError, match="lacks the pretrained weight encoder/layer_1/output/bias"):
        run(f"model.source={folder}")
    Path(folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(UserError, match="pickle"):
        run(f"model.source={folder}")
    assert not (tmp_path / "outputs").exists()
    run(f"model.source={folder} model.pretrained=false trainer.steps=0")
    assert "Starting from random weights" in capfd.readouterr().err


def test_weights_come_from_the_index_and_a_stray_copy_is_left_out(tmp_path, capfd):
    start_logging()
    folder = write_toy_bert(tmp_path / "model")
    expected, tensors = (
        task_for(f"model.source={folder}").pretrained_weights(),
        load_file(folder / "model.safetensors"),
    )
    other = {name: value + 1 for name, value in tensors.items()}

    def is_right():
        found = task_for(f"model.source={folder}").pretrained_weights()
        return largest_gap(found, expected) == 0

    save_file(other, folder / "model_backup.safetensors")
    assert is_right()
    assert "Left out: 'model_backup.safetensors'" in capfd.readouterr().err

    (folder / "model.safetensors").unlink()
    shard_of = {name: f"model-0000{1 + ('layer.1' in name)}-of-00002.safetensors" for name in tensors}
    for shard in set(shard_of.values()):  # each also has stale copies of the other's tensors
        save_file(
            {name: (tensors if own == shard else other)[name] for name, own in shard_of.items()},
            folder / shard,
        )
    with pytest.raises(UserError, match=r"no model\.safetensors\.index\.json to say which"):
        is_right()
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    assert is_right()
    (folder / "model-00002-of-00002.safetensors").unlink()
    with pytest.raises(UserError, match=r"lists 'model-00002-of-00002\.safetensors', which is missing"):
        is_right()


def test_a_tokenizer_is_read_again_only_when_its_files_change(toy, tmp_path):
    model = task_for(*toy).config.model
    (tmp_path / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\na\nb\n")
    first = tokenizer_files.read(str(tmp_path), model)
    assert tokenizer_files.read(str(tmp_path), model) is first
    (tmp_path / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\nb\na\n")
    assert (first.encode(["a"]), tokenizer_files.read(str(tmp_path), model).encode(["a"])) == ([[3]], [[4]])
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    assert tokenizer_files.read(str(tmp_path), model).encode(["A"]) == [[0]]


def test_tokenizers_that_differ_only_in_their_merges_are_told_apart():
    vocabulary = {
        piece: number for number, piece in enumerate(["<s>", "</s>", "<unk>", "a", "q", "x", "z", "qx", "xz"])
    }
    one, other = (Tokenizer.byte_pairs(vocabulary, merges) for merges in (["q x", "x z"], ["x z", "q x"]))
    assert one.encode(["qxz"]) != other.encode(["qxz"])
    assert one.fingerprint != other.fingerprint


def test_special_tokens_are_those_of_the_tokenizers_own_template():
    vocabulary = {
        piece: number for number, piece in enumerate(["[UNK]", "[CLS]", "[SEP]", "<a>", "<z>", "a"])
    }
    template = {"type": "RobertaProcessing", "cls": ["<a>", 3], "sep": ["<z>", 4]}
    options = {"trim_offsets": True, "add_prefix_space": False}
    own = Tokenizer(
        json.dumps(Tokenizer.wordpiece(vocabulary, True).settings | {"post_processor": template | options})
    )
    assert (own.start, own.between, own.end) == ([3], [4, 4], [4])
