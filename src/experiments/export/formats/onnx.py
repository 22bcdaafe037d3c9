"""An ONNX model with its tokenizer and labels, named as Optimum names them."""

import json

import numpy as np

from experiments.config.schema import Config
from experiments.core import fingerprints, storage
from experiments.core.backend import Tensor, quietly, tf
from experiments.core.console import log
from experiments.core.errors import UserError
from experiments.core.json_values import JsonObject
from experiments.datasets.examples import Split
from experiments.export import descriptions, fusing, verification
from experiments.export.exporter import Exporter, Trained
from experiments.inference import python_inputs
from experiments.inference.onnx_runner import INPUTS, OnnxRunner
from experiments.inference.padded_runner import logits_in
from experiments.kernels import portable
from experiments.models.backbone import with_lora_merged
from experiments.models.family import family_named
from experiments.models.parameters import count, values
from experiments.runs import exported
from experiments.runs.exported import MODEL_FILE
from experiments.tasks.protocols import Serving

OPSET = 17
MAX_PARAMETERS = 500_000_000  # one ONNX file holds 2 GB


def obstacle(serving: Serving, config: Config) -> str | None:
    return (
        None if serving.backbone and serving.from_logits else f"that format is not offered for {serving.head}"
    )


def write(trained: Trained, folder: str) -> JsonObject:
    serving, backbone, run = trained.serving, trained.serving.backbone, trained.task.trained
    assert backbone and run
    if (size := count(trained.parameters.variables)) > MAX_PARAMETERS:
        raise UserError(
            f"The model has {size:,} parameters, and an ONNX file holds at most {MAX_PARAMETERS:,}."
        )
    if serving.keep == "both_ends":
        log.warning(
            "tokenizer.json cannot keep both ends of a long text, and keeps its start. run= keeps both."
        )
    model = _converted(trained)
    storage.write(storage.join(folder, MODEL_FILE), model)
    storage.write_json(storage.join(folder, "config.json"), descriptions.model_config(serving, backbone))
    tokenizer = json.dumps(descriptions.self_contained_tokenizer(serving, backbone), ensure_ascii=False)
    storage.write(storage.join(folder, "tokenizer.json"), tokenizer)
    settings = descriptions.tokenizer_settings(serving, backbone)
    settings["model_max_length"] += descriptions.has_spare_token(serving)
    storage.write_json(storage.join(folder, "tokenizer_config.json"), settings)
    exported.describe(run, folder)
    difference = _difference(trained, OnnxRunner(folder, trained.fitted), tokenizer)
    return {"largest_difference": difference, "model_digest": fingerprints.of_bytes(model)}


def _logits(trained: Trained, tokens: Tensor, mask: Tensor, segments: Tensor) -> dict[str, Tensor]:
    return logits_in(trained.model.serve(tokens, mask, segments))


def _converted(trained: Trained) -> bytes:
    with quietly():
        import tf2onnx

    serving = trained.serving
    assert serving.backbone
    names = list(INPUTS)[: 3 if serving.backbone.architecture.segments > 1 else 2]

    architecture = serving.backbone.architecture
    fuses = family_named(architecture.family).has_bert_layout

    def serve(*inputs: Tensor) -> dict[str, Tensor]:
        given = [tf.cast(each, tf.int32) for each in inputs[: len(names)]]
        if descriptions.has_spare_token(serving):
            given = _without_spare_token(given, serving)
        tokens, mask, segments = (*given, tf.zeros_like(given[0]))[:3]
        with portable.tracing(*inputs[len(names) :]):
            logits = _logits(trained, tokens, mask, segments)
        handed = zip(fusing.ENCODER_INPUTS, (tokens, mask, segments), strict=True) if fuses else ()
        return logits | {name: tf.cast(each, tf.int64) for name, each in handed}

    specs = [tf.TensorSpec([None, None], tf.int64, name) for name in names]
    for name in fusing.ENCODER_OUTPUTS if fuses else ():
        specs.append(tf.TensorSpec([None, None, architecture.hidden_size], tf.float32, name))
    with quietly():
        model, _ = tf2onnx.convert.from_function(tf.function(serve, autograph=False), specs, opset=OPSET)
    if fuses:
        fusing.insert_encoder(model, architecture, with_lora_merged(values(trained.parameters.variables)))
    order = ["start_logits", "end_logits"]
    model.graph.output.sort(key=lambda each: order.index(each.name) if each.name in order else len(order))
    for value in (*model.graph.input, *model.graph.output):
        is_by_token = value.name in (*names, *order) or len(value.type.tensor_type.shape.dim) == 3
        for dimension, name in zip(
            value.type.tensor_type.shape.dim,
            ["batch_size", "sequence_length"][: 1 + is_by_token],
            strict=False,
        ):
            dimension.dim_param = name
    return bytes(model.SerializeToString())


def _without_spare_token(inputs: list[Tensor], serving: Serving) -> list[Tensor]:
    """A pair that is one token too long loses one from its longer text, or from the second if they tie."""
    assert serving.backbone
    tokenizer, (tokens, mask, *_) = serving.backbone.tokenizer, inputs
    total, places = tf.reduce_sum(mask, axis=1), tf.range(tf.shape(tokens)[1])
    first_start = len(tokenizer.start)
    first_end = tf.reduce_min(tf.where(tokens == tokenizer.between[0], places, serving.max_length), axis=1)
    second_start, second_end = first_end + len(tokenizer.between), total - len(tokenizer.end)
    in_first, in_second = (
        (first_start, second_start) if serving.keep == "last" else (first_end - 1, second_end - 1)
    )
    dropped = tf.where(first_end - first_start > second_end - second_start, in_first, in_second)
    moves = (total > serving.max_length)[:, None] & (places >= dropped[:, None])
    return [
        tf.where(moves, tf.pad(each[:, 1:], [[0, 0], [0, 1]]), each)[:, : serving.max_length]
        for each in inputs
    ]


def _difference(trained: Trained, runner: OnnxRunner, tokenizer: str) -> float:
    """On random tokens, and on texts that only the exported tokenizer has prepared."""
    serving = trained.serving
    tokens = verification.random_tokens(serving.vocab_size, serving.max_length)
    cases = [(tokens, tokens)]
    if serving.text_inputs and serving.keep != "both_ends":
        texts = verification.TEXTS
        rows = list(
            zip(
                *[[*texts, texts[-1]], [*texts[1:], texts[0], texts[-1]]][: len(serving.text_inputs)],
                strict=True,
            )
        )
        examples = python_inputs.examples(trained.task.reader, rows)
        ours = verification.padded_features(trained.fitted.featurizer.featurize(examples, Split("test", ())))
        cases.append(
            (
                ours,
                _encoded(
                    tokenizer, [(serving.prompt + a, *b) if b else serving.prompt + a for a, *b in rows]
                ),
            )
        )
    gaps = []
    for ours, theirs in cases:
        expected = _logits(trained, **{name: tf.constant(value) for name, value in ours.items()})
        actual = runner.run(theirs)
        # What a model makes of padding means nothing.
        compared = [
            {
                name: own if np.ndim(own) < 3 else np.asarray(own)[ours["mask"] > 0]
                for name, own in each.items()
            }
            for each in (expected, actual)
        ]
        gaps.append(verification.largest_difference(compared[0], compared[1], EXPORTER.title, serving.labels))
    return max(gaps)


def _encoded(description: str, texts: list[str | tuple[str, ...]]) -> dict[str, np.ndarray]:
    import tokenizers

    loaded = tokenizers.Tokenizer.from_str(description)
    encodings = (loaded.compile() if hasattr(loaded, "compile") else loaded).encode_batch(texts)  # type: ignore[union-attr]
    fields = {"tokens": "ids", "mask": "attention_mask", "segments": "type_ids"}
    return {ours: np.array([getattr(each, theirs) for each in encodings]) for ours, theirs in fields.items()}


EXPORTER = Exporter(
    "ONNX model", write, entry_file=MODEL_FILE, example="onnx", library="onnx", obstacle=obstacle
)
