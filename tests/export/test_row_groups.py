"""The loop around an ONNX graph, on a small graph whose answers depend on all of its batch."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

from experiments.export import row_groups
from experiments.features.padding import padded
from experiments.inference.onnx_runner import onnx_runner

GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
model (int64[batch_size, sequence_length] input_ids, int64[batch_size, sequence_length] attention_mask)
    => (float[batch_size, sequence_length, 3] logits, float[batch_size, 3] first_logits) {
    vectors = Gather(words, input_ids)
    logits = MatMul(vectors, kernel)
    zero = Constant<value_int = 0>()
    first_logits = Gather<axis = 1>(logits, zero)
}
"""
RANDOM = np.random.default_rng(0)
WORDS = (RANDOM.normal(size=(50, 8)) * np.arange(1, 51)[:, None]).astype(np.float32)
KERNEL = RANDOM.normal(size=(8, 3)).astype(np.float32)
TEXTS = [RANDOM.integers(1, 2 + 2 * length, length).tolist() for length in (9, 1, 20, 9, 2, 10)]


@pytest.fixture
def model():
    model = onnx.parser.parse_model(GRAPH)
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (WORDS, KERNEL), ("words", "kernel")))
    return model


@pytest.fixture
def quantized(model, tmp_path):
    quantization.quantize_dynamic(model, tmp_path / "model.onnx", ["MatMul"])
    return onnx.load(tmp_path / "model.onnx")


def outputs(serialized, texts):
    batch = {name: values.astype(np.int64) for name, values in padded(texts, [99] * len(texts)).items()}
    inputs = {"input_ids": batch["tokens"], "attention_mask": batch["mask"]}
    return onnxruntime.InferenceSession(serialized).run(None, inputs)


def test_each_row_gets_its_own_outputs_in_the_batchs_shape(model):
    serialized = row_groups.grouped(model, singly=False)
    onnx.checker.check_model(serialized)
    by_token, first = outputs(serialized, TEXTS)
    assert by_token.shape == (6, 20, 3)
    for row, text in enumerate(TEXTS):
        np.testing.assert_allclose(by_token[row, : len(text)], WORDS[text] @ KERNEL, atol=1e-3)
    np.testing.assert_array_equal(first, by_token[:, 0])
    assert (by_token[1, 4:] == row_groups.PADDING_LOGIT).all()  # the model never saw that padding


def test_in_int8_neighbours_change_nothing_in_a_new_export_or_an_earlier_one(quantized, tmp_path):
    earlier = quantized.SerializeToString()
    alone = [outputs(earlier, [text])[1][0] for text in TEXTS]
    assert np.abs(outputs(earlier, TEXTS)[1] - alone).max() > 0.1
    np.testing.assert_array_equal(outputs(row_groups.grouped(quantized, singly=True), TEXTS)[1], alone)
    opened = onnx_runner(str(tmp_path)).logits([{"tokens": text} for text in TEXTS])
    np.testing.assert_array_equal([row["first_logits"] for row in opened], alone)
