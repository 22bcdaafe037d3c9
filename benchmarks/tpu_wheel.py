"""Repeats the tests' NQ run on a remote worker and a bucket, with the `tensorflow-tpu` wheel on the CPU.

`python benchmarks/tpu_wheel.py`, after `make test` has installed the tests' packages. The wheel goes into a
temporary folder, without libtpu, and only ever runs in network namespaces that have no way out.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from huggingface_hub import snapshot_download

from commands import DATA, ROOT

sys.path.insert(0, str(ROOT / "tests"))
from stand_ins import network, nq_on_remote_tpu

WHICH = "import tensorflow as tf; print(tf.__file__, tf.__version__)"


def main():
    model = snapshot_download(
        "google/bert_uncased_L-2_H-128_A-2", allow_patterns=["*.json", "*.txt", "*.safetensors"]
    )
    with tempfile.TemporaryDirectory() as scratch, network.private_network() as isolated:
        wheel, pages = Path(scratch, "wheel"), Path(scratch, "pages")
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", wheel]
        subprocess.run([*pip, "tensorflow-tpu==2.19.1"], check=True)
        network.WITH_STAND_INS["PYTHONPATH"] += f"{os.pathsep}{wheel}"
        found = subprocess.run(
            [*isolated, sys.executable, "-c", WHICH],
            env=os.environ | network.WITH_STAND_INS,
            capture_output=True,
            text=True,
        )
        if not found.stdout.startswith(str(wheel)):
            sys.exit(f"The wheel does not import without libtpu:\n{found.stdout}{found.stderr}")
        pages.mkdir()
        shutil.copy(DATA / "nq/simplified-nq-train-sample.jsonl", pages / "train.jsonl")
        shutil.copy(DATA / "nq/simplified-nq-dev-10.jsonl", pages / "dev.jsonl")
        bucket, run, _ = nq_on_remote_tpu.train_kill_resume_predict_export(
            isolated, scratch, model, pages, "task.max_contexts=6"
        )
        result = json.loads(bucket.file(f"{run}/result.json").read_text())
        print(
            f"tensorflow-tpu {found.stdout.split()[-1]}: trained, resumed, predicted and exported "
            f"in {len(bucket.requests()):,} requests. The evaluation loss is {result['eval']['loss']:.4f}."
        )


if __name__ == "__main__":
    main()
