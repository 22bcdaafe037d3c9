"""A SavedModel for TF Serving.

`tokens` takes `input_ids`, `attention_mask` and, for an encoder, `token_type_ids`. For a WordPiece
classifier `serving_default` takes raw text; for any other model it is `tokens` again.
"""

import re
from collections.abc import Callable, Mapping

import numpy as np

from experiments.core import storage
from experiments.core.backend import Tensor, no_autograph, quietly, tf
from experiments.core.json_values import JsonObject
from experiments.datasets.examples import Split
from experiments.export import verification
from experiments.export.exporter import Exporter, Trained
from experiments.inference import python_inputs
from experiments.tasks.protocols import Model

# The arguments of `Model.serve`, by the names of the exported inputs.
_ARGUMENTS = {"input_ids": "tokens", "attention_mask": "mask", "token_type_ids": "segments"}
Signature = Callable[..., dict[str, Tensor]]


def write(trained: Trained, folder: str) -> JsonObject:
    serving, model = trained.serving, trained.model
    module = tf.Module()
    module.weights = list(trained.parameters.variables.values())

    @no_autograph
    def serve(tokens: Tensor, mask: Tensor, segments: Tensor | None = None) -> dict[str, Tensor]:
        outputs = model.serve(tokens, mask, segments)
        if serving.labels and serving.labels.kind == "classes":
            names = tf.constant(list(serving.labels.labels or ()))
            best = tf.argmax(outputs["logits"], axis=1)
            outputs["label"] = tf.gather(names, best)
            if "applies" in outputs:
                is_sure = tf.gather(outputs["applies"], best, batch_dims=1) > 0
                outputs["label"] = tf.where(is_sure, outputs["label"], serving.labels.no_class)
        return outputs

    specs = [tf.TensorSpec([None, None], tf.int32, name) for name in serving.inputs]
    signatures = dict.fromkeys(
        ("tokens", "serving_default"), tf.function(serve).get_concrete_function(*specs)
    )
    if serving.text_inputs and serving.backbone and serving.backbone.tokenizer.is_plain_bert:
        from experiments.export.text_input import TextInput

        module.text_input = TextInput(serving.backbone.tokenizer, serving.max_length, serving.keep)
        from_text = tf.function(
            lambda text, *pair: serve(**module.text_input(serving.prompt + text, *pair)), autograph=False
        )
        specs = [tf.TensorSpec([None], tf.string, name) for name in serving.text_inputs]
        signatures["serving_default"] = from_text.get_concrete_function(*specs)
        if count := len(serving.joined_columns):
            names = [
                re.sub(r"\W", "_", name, flags=re.ASCII).lstrip("_") or "text"
                for name in serving.joined_columns
            ]
            specs = [tf.TensorSpec([None], tf.string, name) for name in (*names, *serving.text_inputs[1:])]
            from_columns = tf.function(
                lambda *texts: from_text(tf.strings.join(texts[:count], "\n"), *texts[count:]),
                autograph=False,
            )
            signatures["columns"] = from_columns.get_concrete_function(*specs)
    # After training on a remote TPU, TensorFlow would write and read on the worker's disk.
    here = "/job:localhost" if "/job:localhost" in module.weights[0].device else None
    with quietly():
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False, experimental_io_device=here)
        tf.saved_model.save(module, folder, signatures, options)
        reloaded = tf.saved_model.load(
            folder, options=tf.saved_model.LoadOptions(experimental_io_device=here)
        )
    for name, content in trained.fitted.model.assets.items():
        storage.write(storage.join(folder, "assets.extra", name), content)

    difference = _token_difference(trained, reloaded.signatures["tokens"])
    if hasattr(module, "text_input"):
        difference = max(difference, _text_difference(trained, reloaded.signatures["serving_default"]))
    return {"largest_difference": difference, "takes_text": hasattr(module, "text_input")}


def _expected(model: Model, inputs: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
    specs = {name: tf.TensorSpec([None, None], tf.int32) for name in inputs}
    return dict(tf.function(model.serve, autograph=False).get_concrete_function(**specs)(**inputs))


def _token_difference(trained: Trained, signature: Signature) -> float:
    serving = trained.serving
    inputs = verification.random_tokens(serving.vocab_size, serving.max_length)
    served = signature(**{name: tf.constant(inputs[_ARGUMENTS[name]]) for name in serving.inputs})
    return verification.largest_difference(
        _expected(trained.model, inputs), served, "SavedModel", serving.labels
    )


def _text_difference(trained: Trained, signature: Signature) -> float:
    """Against the tokenizer and the truncation that training used."""
    texts = verification.TEXTS
    columns = dict(zip(trained.serving.text_inputs, [texts, texts[1:] + texts[-1:]], strict=False))
    examples = python_inputs.examples(trained.task.reader, zip(*columns.values(), strict=True))
    inputs = verification.padded_features(trained.fitted.featurizer.featurize(examples, Split("test", ())))
    served = signature(**{name: tf.constant(column) for name, column in columns.items()})
    return verification.largest_difference(
        _expected(trained.model, inputs), served, "SavedModel, given raw text,", trained.serving.labels
    )


EXPORTER = Exporter("SavedModel", write, entry_file="saved_model.pb", example="saved_model", is_numbered=True)
