"""Latency and throughput of a classifier's exports, beside Transformers' pipeline and PyTorch's own export.

`python benchmarks/serving.py PYTHON`, where PYTHON has torch and transformers. Times include tokenizing.
"""

import csv
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

TEXTS, BATCH = 512, 32
# The optimizer knows the attention that Transformers 4 writes.
OLDER_PEER = Path(__file__).parents[1] / ".venv-optimum/bin/python"


def predictor(kind, folder):
    if kind == "huggingface":
        import transformers

        pipeline = transformers.pipeline("text-classification", folder, device="cpu")
        return lambda texts: pipeline(texts, batch_size=len(texts))
    if kind == "saved_model":
        import tensorflow as tf
        import tensorflow_text  # noqa: F401  # registers the tokenizer's operations

        model = tf.saved_model.load(f"{folder}/1")
        return lambda texts: model.signatures["serving_default"](text=tf.constant(texts))["label"].numpy()
    import numpy as np
    import onnxruntime
    import tokenizers

    session, tokenizer = (
        onnxruntime.InferenceSession(f"{folder}/model.onnx"),
        tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json"),
    )
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}

    def predict(texts):
        encodings = tokenizer.encode_batch(texts)
        return session.run(
            None,
            {
                name: np.array([getattr(each, own) for each in encodings], np.int64)
                for name, own in fields.items()
            },
        )

    return predict


def write_fused_peers(exports):
    """PyTorch's export after ONNX Runtime's optimizer for Transformers, in float32 and in int8."""
    import shutil

    import onnx
    import torch
    import transformers
    from onnxruntime import quantization
    from onnxruntime.transformers import optimizer

    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        f"{exports}/huggingface", attn_implementation="eager"
    )
    for kind in ("pytorch", "pytorch_int8"):
        shutil.copytree(f"{exports}/onnx", f"{exports}/{kind}", dirs_exist_ok=True)
    names = ["input_ids", "attention_mask", "token_type_ids"]
    example = tuple(torch.ones(2, 9, dtype=torch.long) for _ in names)
    example[1][0, 5:] = 0
    axes = {name: {0: "batch_size", 1: "sequence_length"} for name in names}
    path = f"{exports}/pytorch/model.onnx"
    torch.onnx.export(
        model.eval(), example, path, input_names=names, dynamic_axes=axes, dynamo=False, opset_version=17
    )
    fused = optimizer.optimize_model(path, "bert", model.config.num_attention_heads, model.config.hidden_size)
    fused.save_model_to_file(path)
    print({name: count for name, count in fused.get_fused_operator_statistics().items() if count})
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(path, f"{exports}/pytorch_int8/model.onnx", extra_options=options)


def seconds_for(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def time_one(kind, folder):
    predict, texts = predictor(kind, folder), json.load(sys.stdin)
    predict(texts[:BATCH])
    alone = [seconds_for(predict, [text]) for text in texts]
    total = sum(seconds_for(predict, texts[start : start + BATCH]) for start in range(0, len(texts), BATCH))
    print(
        f"{kind}: {1000 * statistics.median(alone):.2f} ms for one text, "
        f"{len(texts) / sum(alone):,.0f} texts/s one by one, "
        f"{len(texts) / total:,.0f} texts/s in batches of {BATCH}",
        flush=True,
    )


def main(peer):
    from commands import DATA, call, train

    path = DATA / "banking77/train_10.csv"
    run = train(
        "task=classify", "model=minilm", "task.label=category", f"data.train={path}", "trainer.steps=1"
    )["run"]
    with open(DATA / "banking77/test.csv", newline="", encoding="utf-8") as file:
        texts = [row["text"] for row in csv.DictReader(file)][:: 3080 // TEXTS][:TEXTS]
    for kind in ("saved_model", "onnx", "onnx_int8", "huggingface"):
        call("mode=export", f"run={run}", f"export_format={kind}")
    subprocess.run([OLDER_PEER, __file__, "--fuse", run / "export"], check=True, stderr=subprocess.DEVNULL)
    for kind in ("saved_model", "onnx", "pytorch", "onnx_int8", "pytorch_int8", "huggingface"):
        command = [peer if kind == "huggingface" else sys.executable, __file__, kind, run / "export" / kind]
        subprocess.run(command, input=json.dumps(texts), text=True, check=True, stderr=subprocess.DEVNULL)
    (run / "one.csv").write_text("text\nWhere is my card?\n")
    for folder in (run, run / "export/onnx_int8"):
        overrides = "mode=predict", f"run={folder}", f"data.test={run / 'one.csv'}"
        seconds = statistics.median(seconds_for(call, *overrides) for _ in range(3))
        print(f"From the command to the first answer, with {folder.name}: {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "--fuse":
        write_fused_peers(sys.argv[2])
    else:
        main(sys.argv[1]) if len(sys.argv) == 2 else time_one(*sys.argv[1:])
