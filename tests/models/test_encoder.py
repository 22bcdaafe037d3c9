import json

import numpy as np
import pytest

from experiments.config.schema import TuningConfig
from experiments.core.backend import keras, tf
from experiments.datasets.examples import Split
from experiments.export.verification import padded, padded_features
from experiments.features import pipeline
from experiments.features.plan import Batching, Plan
from experiments.kernels import pointwise
from experiments.kernels.attention import attend, attention_bias
from experiments.kernels.dropout import NO_DROPOUT, Dropout
from experiments.kernels.grids import take
from experiments.models.architecture import Architecture
from experiments.models.blocks import BlockParts, PostNormBlock
from experiments.models.encoder import Encoder
from experiments.models.packing import Packing
from experiments.models.parameters import Parameters
from experiments.tasks.text_labels.examples import TextExample

from gradients import loss_and_gradients
from support import TINY, built, fitted_to_data, prepared_for, task_for

FULL = TuningConfig(method="full", size=None, init_scale=None)
REFERENCE_MODELS = [
    TINY,
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "distilbert/distilbert-base-uncased-distilled-squad",
    "google-bert/bert-large-uncased-whole-word-masking-finetuned-squad",
]


@pytest.mark.parametrize("source", REFERENCE_MODELS)
@pytest.mark.hub
def test_tokens_and_outputs_equal_transformers(source, data):
    cases = json.loads((data.parent / "reference/encoders.json").read_text())[source]
    encoded = []
    for case in cases:
        task = task_for(
            "task=glue", f"task.name={'mrpc' if case['texts'][1:] else 'sst2'}", f"model.source={source}"
        )
        encoded += task.load(None).featurizer.featurize([TextExample("", *case["texts"])], Split("test", ()))
        assert encoded[-1].features[0]["tokens"] == case["input_ids"]
    inputs = {name: tf.constant(value) for name, value in padded_features(encoded).items()}
    task = task_for(
        *(["task=squad"] if "squad" in source else ["task=glue", "task.name=sst2"]), f"model.source={source}"
    )
    model = built(task.load(None))[0]
    packing = Packing(pipeline.from_padded(**inputs))
    states, served = packing.by_feature(model._encoder(packing, NO_DROPOUT)).numpy(), model.serve(**inputs)
    for index, case in enumerate(cases):
        length = len(case["input_ids"])
        if task.backbone.architecture.segments > 1:
            assert inputs["segments"][index, :length].numpy().tolist() == case["token_type_ids"]
        np.testing.assert_allclose(states[index, 0, :8], case["first_token"], atol=1e-3)
        np.testing.assert_allclose(states[index, length - 1, :8], case["last_token"], atol=1e-3)
        heads = [key for key in case if key.endswith("logits")]
        assert bool(heads) == ("squad" in source or "sst" in source)
        for key in heads:
            np.testing.assert_allclose(served[key][index, : len(case[key])], case[key], atol=1e-3)


@pytest.mark.hub("minilm")
def test_minilm_puts_paraphrases_closer_than_strangers():
    task = task_for("model=minilm")
    texts = ["A man is eating bread.", "Somebody eats a slice of bread.", "The stock market fell sharply."]
    examples = [TextExample("", text) for text in texts]
    inputs = padded_features(task.load(None).featurizer.featurize(examples, Split("test", ())))
    packing = Packing(pipeline.from_padded(**{name: tf.constant(value) for name, value in inputs.items()}))
    encoder = Encoder(Parameters(task.pretrained_weights(), 0), task.architecture, FULL)
    vectors = (packing.by_feature(encoder(packing, NO_DROPOUT)).numpy() * inputs["mask"][:, :, None]).sum(
        axis=1
    )
    _, paraphrase, stranger = np.corrcoef(vectors)[0]
    assert paraphrase > 0.6 > 0.2 > stranger


@pytest.mark.slow
@pytest.mark.parametrize("overrides", ["task.text_pair=more", "task.head=max_mean", "task=nq"])
def test_packed_and_padded_batches_give_the_same_loss_and_gradients(two_layers, tmp_path, overrides):
    rows = "".join(f"{'the old bridge ' * (1 + n * n % 7)},{'a dog ' * (n % 3)},{n % 3}\n" for n in range(30))
    (tmp_path / "t.csv").write_text("text,more,label\n" + rows)
    table = ["task=classify", f"data.train={tmp_path}/t.csv"]
    pages = ["data=sample", "task.max_length=48", "task.include_unknowns=1"]
    task = task_for(two_layers, *(pages if "nq" in overrides else table), overrides)
    features = prepared_for(task)["train"]
    model, parameters = built(fitted_to_data(task))
    plan = Plan.of(Batching(features, 20, seed=1), range(1), static="max_mean" not in overrides)
    packed = {name: tensor[0] for name, tensor in next(iter(pipeline.dataset(plan))).items()}
    if "nq" not in overrides:
        assert len(packed["tokens"]) < len(packed["lengths"])
    rows = [packed["owners"].numpy() == owner + 1 for owner in range(len(packed["lengths"]))]
    cls_vectors = [int((packed["segments"].numpy()[own] == 0).sum()) for own in rows]
    inputs = padded([packed["tokens"].numpy()[own] for own in rows], cls_vectors)
    one_per_row = packed | pipeline.from_padded(
        **{name: tf.constant(value) for name, value in inputs.items()}
    )

    expected = loss_and_gradients(model, parameters, one_per_row, dynamic=False)
    for dynamic in (True, False):
        for ours, theirs in zip(
            loss_and_gradients(model, parameters, packed, dynamic), expected, strict=True
        ):
            np.testing.assert_allclose(ours, theirs, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("ours", "stock"),
    [
        (pointwise.gelu, tf.nn.gelu),
        (
            lambda x: pointwise.standardize(x, 1e-12),
            lambda x: keras.layers.LayerNormalization(epsilon=1e-12)(x),
        ),
    ],
)
def test_written_out_gradients_equal_derived_ones(ours, stock):
    x, upstream = tf.constant(np.random.default_rng(0).normal(0, 2, (2, 5, 12)), tf.float32)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        results = [function(x) for function in (ours, stock)]
    np.testing.assert_allclose(*results, atol=1e-5)
    np.testing.assert_allclose(*(tape.gradient(result, x, upstream) for result in results), atol=1e-5)


def test_the_gradient_of_attention_under_dropout_equals_the_derived_one():
    random = np.random.default_rng(0)
    *inputs, upstream = tf.unstack(tf.constant(random.normal(size=(4, 2, 3, 7, 5)), tf.float32))
    bias = attention_bias(random.random((2, 1, 7, 7)) < 0.5 + np.eye(7))
    mask = tf.constant((random.random((2, 3, 7, 7)) < 0.8) / 0.8, tf.float32)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(inputs)
        query, key, value = inputs
        stock = (tf.nn.softmax(tf.matmul(query, key, transpose_b=True) + bias) * mask) @ value
        ours = attend(*inputs, bias, mask)
    np.testing.assert_allclose(ours, stock, atol=1e-6)
    np.testing.assert_allclose(*(tape.gradient(each, inputs, upstream) for each in (ours, stock)), atol=1e-5)


class FixedDropout(Dropout):
    """Drops by head and by the place attended to, so that it means the same in every layout."""

    def mask(self, shape, rate, dtype, pool=None):
        heads, width = shape[1], shape[-1]
        mask = tf.cast((tf.range(heads)[:, None] + tf.range(width)) % 3, dtype)
        return mask[:, None, :] if shape.shape == [4] else mask


def test_attention_of_first_tokens_alone_equals_that_of_all_with_biases_lora_and_dropout():
    random, parameters = np.random.default_rng(0), Parameters({}, seed=0)
    sizes = {"vocab_size": 1, "hidden_size": 12, "layers": 1, "heads": 3, "intermediate_size": 4}
    lora = TuningConfig(method="lora", size=2, init_scale=1)
    attention = PostNormBlock(
        BlockParts(parameters, "layer", Architecture(family="bert", **sizes), lora)
    ).attention
    parameters.assign({name: random.normal(0, 0.4, v.shape) for name, v in parameters.variables.items()})
    mask = tf.sequence_mask([5, 1, 3], dtype=tf.int32)

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32)], autograph=False)
    def both(mask):
        packing = Packing(pipeline.from_padded(mask, mask, mask))
        slots = tf.constant(random.normal(size=(3, 5, 12)), tf.float32)
        x, dropout = packing.without_padding(slots), FixedDropout()
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            results = [
                tf.sin(attention.of_cls_tokens(take(x, packing.starts), x, packing, dropout)),
                tf.sin(take(attention(x, packing, dropout), packing.starts)),
            ]
        sources = [x, *parameters.variables.values()]
        return [[each, *tape.gradient(each, sources, unconnected_gradients="zero")] for each in results]

    for ours, theirs in zip(*both(mask), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)


@pytest.mark.parametrize("pooled", [True, False])
def test_dropout_has_its_rate_and_follows_from_the_seed(pooled):
    def masks(seed):
        dropout = Dropout(tf.constant(seed), pooled=pooled)
        return np.array([dropout(tf.ones([100, 400]), 0.1, "hidden").numpy().ravel() for _ in range(60)])

    drawn = masks([1, 0])
    np.testing.assert_allclose((drawn == 0).mean(axis=1), 0.1, atol=0.007)
    np.testing.assert_allclose(drawn.max(axis=1), 1 / 0.9, rtol=1e-6)
    assert (drawn == masks([1, 0])).all()
    correlations = np.corrcoef(np.vstack([drawn, masks([2, 0])]))
    assert np.abs(correlations - np.eye(120)).max() < 0.03


@pytest.mark.parametrize("model", ["minilm", "bert_base_cased", "roberta_base"])
@pytest.mark.hub
def test_character_spans_agree_with_whole_text_encoding(model, data):
    tokenizer = task_for(f"model={model}").backbone.tokenizer
    articles = json.loads((data / "squad/dev-v1.1.json").read_text())["data"]
    texts = [paragraph["context"] for article in articles for paragraph in article["paragraphs"]]
    for text, whole in zip(texts, tokenizer.encode(texts), strict=True):
        ids, spans = tokenizer.encode_with_spans(text)
        assert ids == whole
        if text.isascii():
            pieces = [
                tokenizer.pieces[number].removeprefix("##").replace("Ġ", " ").replace("Ċ", "\n")
                for number in ids
            ]
            assert [text[start:end].lower().strip() for start, end in spans] == [
                p.lower().strip() for p in pieces
            ]
