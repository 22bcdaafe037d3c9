"""Toy models, the real command, and readers of what a run leaves."""

import json
import os
import re
import string
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from experiments import composition, runner
from experiments.runs.folder import Run
from experiments.tasks import splits
from experiments.tasks.base import SAMPLES

ROOT = Path(__file__).parents[1]
TESTS = Path(__file__).parent
TINY = "google/bert_uncased_L-2_H-128_A-2"


def toy_vocabulary():
    text = " ".join(path.read_text() for path in sorted(SAMPLES.rglob("*.*")) if path.suffix != ".md")
    letters = string.ascii_lowercase + string.digits
    pieces = [
        *letters,
        *string.punctuation,
        *(f"##{c}" for c in letters),
        *re.findall("[a-z]+", text.lower()),
    ]
    return ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *dict.fromkeys(pieces)]


def write_toy_bert(folder, layers=2, hidden=16, head=None, **config):
    """In Transformers' layout, spelled out here so that it does not lean on the loader's own table."""
    folder.mkdir(parents=True)
    vocabulary, random, tensors = toy_vocabulary(), np.random.default_rng(0), {}

    def add(name, *shape, mean=0.0):
        tensors[f"{name}.weight"] = random.normal(mean, 0.2, shape).astype(np.float32)
        if "_embeddings" not in name:
            tensors[f"{name}.bias"] = random.normal(0, 0.05, shape[0]).astype(np.float32)

    for name, rows in {"word": len(vocabulary), "position": 512, "token_type": 2}.items():
        add(f"bert.embeddings.{name}_embeddings", rows, hidden)
    add("bert.embeddings.LayerNorm", hidden, mean=1)
    for layer in (f"bert.encoder.layer.{index}" for index in range(layers)):
        for part in ("self.query", "self.key", "self.value", "output.dense"):
            add(f"{layer}.attention.{part}", hidden, hidden)
        add(f"{layer}.attention.output.LayerNorm", hidden, mean=1)
        add(f"{layer}.intermediate.dense", 2 * hidden, hidden)
        add(f"{layer}.output.dense", hidden, 2 * hidden)
        add(f"{layer}.output.LayerNorm", hidden, mean=1)
    add("bert.pooler.dense", hidden, hidden)
    if head:
        add("classifier", len(head), hidden)
        config["id2label"] = dict(enumerate(head))
    sizes = {"hidden_size": hidden, "intermediate_size": 2 * hidden, "num_attention_heads": 2}
    config |= {"model_type": "bert", "vocab_size": len(vocabulary), "num_hidden_layers": layers, **sizes}
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n")
    return folder


def start_command(*arguments, cwd, module="experiments", env=None, prefix=(), **options):
    environment = os.environ | {"PYTHONPATH": str(TESTS)} | (env or {})
    line = [*prefix, sys.executable, "-m", module, *map(str, arguments)]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(line, cwd=cwd, env=environment, text=True, **streams, **options)


def finish(process, status=0):
    try:
        out, errors = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == status, errors
    return subprocess.CompletedProcess(process.args, status, out, errors)


def run_command(*arguments, status=0, **options):
    return finish(start_command(*arguments, **options), status)


def wait_until(condition, process=None, seconds=200):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert process is None or process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.002)
    return value


def runs_in(folder):
    return [
        Run(str(path.parent))
        for path in sorted(Path(folder).glob("**/config.yaml"))
        if ".sweeps" not in path.parts
    ]


def only_run(folder):
    [run] = runs_in(folder)
    return run


def last_weights(run):
    return (run if isinstance(run, Run) else Run(run.run)).weights("last")


def largest_gap(one, other):
    assert one.keys() == other.keys()
    return max(float(np.abs(one[name] - other[name]).max()) for name in one)


def scalars(folder):
    """Each tag's (step, value) pairs, straight from the events files and in their order."""
    from experiments.backend import tf

    found = {}
    for path in sorted(tf.io.gfile.glob(f"{folder}/events.*")):
        for event in tf.compat.v1.train.summary_iterator(path):
            for value in event.summary.value:
                if value.metadata.plugin_data.plugin_name != "hparams":
                    found.setdefault(value.tag, []).append((event.step, tf.make_ndarray(value.tensor).item()))
    return found


def jsonl(path):
    return [json.loads(line) for line in Path(path).read_text().split("\n") if line]


def task_for(*overrides):
    return runner.make_task(composition.compose([str(each) for each in overrides]))


def examples_of(task, name="train"):
    found = splits.for_training(task)
    task.study(found)
    return list(splits.examples(task, found[name]))


def prepared_for(task):
    found = splits.for_training(task)
    task.study(found)
    return splits.prepare(task, found)
