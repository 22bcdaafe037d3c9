"""bfloat16 against float32, with oneDNN's fused ops (dynamic shapes) and without them."""

import numpy as np
import pytest

from experiments.commands import composition
from experiments.core.backend import keras, tf
from experiments.devices import precision
from experiments.devices.cluster import connect
from experiments.features import pipeline
from experiments.features.plan import Batching, Plan
from experiments.kernels import onednn
from experiments.kernels.attention import attend, attention_bias
from experiments.models import layers
from experiments.models.packing import Packing
from experiments.models.parameters import Parameters

from gradients import loss_and_gradients, with_any_shape
from support import built, fitted_to_data, prepared_for, task_for

PAIRS = 600  # enough for a sum in bfloat16 to stop growing
ONE_ROUNDING = 2**-8
needs_onednn = pytest.mark.skipif(not onednn.has_bfloat16(), reason="needs oneDNN and AVX-512")


def rounded(*shape):
    return tf.cast(np.random.default_rng(shape).normal(size=shape), tf.bfloat16)


def fused(function, **inputs):
    def checked(inputs):
        assert onednn.takes(next(iter(inputs.values())))
        return tf.cast(function(**inputs), tf.float32)

    return with_any_shape(checked, inputs)(inputs)


@pytest.mark.slow
@needs_onednn
@pytest.mark.parametrize("task", ["classify", "translate"])
def test_every_gradient_of_a_large_batch_is_near_that_in_float32(task, two_layers, tmp_path):
    texts = [f"{'the old bridge ' * (1 + n * n % 7)}{'a dog ' * (n % 3)}".strip() for n in range(PAIRS)]
    rows = "".join(f"{text},{int(n % 10 == 0)}\n" for n, text in enumerate(texts))
    (tmp_path / "t.csv").write_text("text,label\n" + rows)
    for name in ("train.en", "train.de", "val.en", "val.de"):
        (tmp_path / name).write_text("\n".join(texts) + "\n")
    overrides = {
        "classify": [two_layers, f"data.train={tmp_path}/t.csv"],
        "translate": ["model=transformer_tiny", "model.layers=1", f"data.path={tmp_path}"],
    }
    task = task_for(f"task={task}", *overrides[task])
    plan = Plan.of(Batching(prepared_for(task)["train"], PAIRS), range(1))
    batch = {name: tensor[0] for name, tensor in next(iter(pipeline.dataset(plan))).items()}

    def gradients(policy, dynamic):
        keras.mixed_precision.set_global_policy(policy)
        model, parameters = built(fitted_to_data(task))
        found = loss_and_gradients(model, parameters, batch, dynamic)
        return dict(zip(["loss", *parameters.variables], found, strict=True))

    exact = gradients("float32", dynamic=False)
    for dynamic in (True, False):
        for name, gradient in gradients("mixed_bfloat16", dynamic).items():
            if not name.endswith("key/bias"):  # its gradient is zero, but for rounding
                error = np.linalg.norm(gradient - exact[name])
                assert error <= 0.06 * np.linalg.norm(exact[name]), (name, dynamic)


@needs_onednn
@pytest.mark.parametrize("tokens", [1, 16, 50])
def test_a_fused_dense_layer_with_gelu_rounds_only_once(tokens):
    parameters, x = Parameters({}, seed=0), rounded(tokens, 24)
    dense = layers.Dense(parameters, "dense", 24, 40)
    for variable in parameters.variables.values():
        variable.assign(tf.cast(rounded(*variable.shape), tf.float32) / 4)
    exact = tf.nn.gelu(tf.cast(x, tf.float32) @ dense.kernel + dense.bias)
    ours = fused(lambda x: dense.activated(x, "gelu"), x=x)
    np.testing.assert_allclose(ours, exact, rtol=ONE_ROUNDING, atol=1e-5)


@needs_onednn
@pytest.mark.parametrize(("rows", "heads", "width"), [(1, 1, 1), (1, 3, 8), (3, 3, 3), (5, 2, 40)])
def test_fused_attention_equals_the_plain_one(rows, heads, width):
    query, key, value = tf.unstack(rounded(3, rows, heads, width, 4))
    allowed = np.random.default_rng(0).random((rows, 1, width, width)) < 0.5 + np.eye(width)
    inputs = {"query": query, "key": key, "value": value, "bias": attention_bias(allowed)}
    plain = tf.cast(attend(**inputs, mask=None), tf.float32)
    ours = fused(lambda **inputs: attend(**inputs, mask=None), **inputs)
    np.testing.assert_allclose(ours, plain, rtol=2 * ONE_ROUNDING, atol=1e-5)


def test_few_numbers_of_tokens_occur():
    def flat_owners(batch):
        return Packing(batch).flat("owners")

    masks = [tf.sequence_mask([length, 0, length // 2], 40, tf.int32) for length in range(41)]
    batches = [pipeline.from_padded(mask, mask, mask) for mask in masks]
    found = list(map(with_any_shape(flat_owners, batches[0]), batches))
    assert [np.count_nonzero(owners) for owners in found] == [np.sum(mask) for mask in masks]
    assert {len(owners) / pipeline.TOKEN_MULTIPLE for owners in found} == {1, 2, 3, 4}


@pytest.mark.parametrize(
    ("vendor", "flags", "chosen"),
    [
        ("AuthenticAMD", "avx2", "float32"),
        ("AuthenticAMD", "avx512f avx512_bf16", "bfloat16"),
        ("GenuineIntel", "avx512f avx512_bf16", "float32"),
        ("GenuineIntel", "avx512f avx512_bf16 amx_bf16", "bfloat16"),
    ],
)
def test_a_cpu_uses_bfloat16_only_where_it_is_faster(monkeypatch, tmp_path, vendor, flags, chosen):
    (tmp_path / "cpuinfo").write_text(f"vendor_id : {vendor}\nflags : {flags}\n")
    monkeypatch.setattr(precision, "CPU_DESCRIPTION", tmp_path / "cpuinfo")
    monkeypatch.setattr(onednn, "has_bfloat16", lambda: True)
    assert connect(composition.compose(["strategy=cpu"])).precision == chosen


@pytest.mark.parametrize(("has_onednn", "chosen"), [(True, "bfloat16"), (False, "float32")])
def test_a_cpu_with_bfloat16_uses_it_only_with_onednn(monkeypatch, tmp_path, has_onednn, chosen):
    (tmp_path / "cpuinfo").write_text("vendor_id : AuthenticAMD\nflags : avx2 avx512f avx512_bf16\n")
    warnings = []
    monkeypatch.setattr(precision, "CPU_DESCRIPTION", tmp_path / "cpuinfo")
    monkeypatch.setattr(precision.log, "warning", warnings.append)
    monkeypatch.setattr(onednn, "has_bfloat16", lambda: has_onednn)
    assert connect(composition.compose(["strategy=cpu"])).precision == chosen
    assert not warnings
    connect(composition.compose(["strategy=cpu", "trainer.precision=bfloat16"]))
    assert ["poor gradients" in text for text in warnings] == ([] if has_onednn else [True])
