"""Time and memory of holding out, the fitted head, the baselines and the report, on large made-up tables.

The encoder is a toy of MiniLM's width, so that the rest is what shows. Each command is a process of its own.
"""

import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from toy_models import toy_vocabulary, write_toy_bert

SIZES = [(25_000, 20), (250_000, 20), (25_000, 3000)]
SPLIT = """
import sys
from experiments.commands import composition
from experiments.tasks.opening import make_task
dataset = make_task(composition.compose(sys.argv[1:])).dataset
dataset.count(dataset.for_training()["eval"])
"""


def measured(*arguments):
    began = time.perf_counter()
    with tempfile.TemporaryFile("w+") as errors:
        _, status, usage = os.wait4(subprocess.Popen([sys.executable, *arguments], stderr=errors).pid, 0)
        errors.seek(0)
        said = errors.read()
    assert not status, said
    skipped = ", TF-IDF skipped" if "tfidf: skipped" in said else ""
    return f"{time.perf_counter() - began:.0f} s, {usage.ru_maxrss / 1e6:.1f} GB{skipped}"


def write_table(path, rows, classes):
    random = np.random.default_rng(0)
    words = np.array([word for word in toy_vocabulary() if len(word) > 3 and word.isalpha()])
    signs = random.choice(words, (classes, 3))
    with open(path, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(("text", "label", "shop"))
        for row in range(rows):
            text = " ".join([*signs[row % classes], *random.choice(words, 6)])
            writer.writerow((text, row % classes, row // 3))


if __name__ == "__main__":
    print("| Rows | Classes | Holding out by group | The run, with head and baselines | The report |")
    for rows, classes in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            write_table(f"{folder}/t.csv", rows, classes)
            model = write_toy_bert(Path(folder, "toy"), layers=1, hidden=384)
            settings = ["task=classify", "recipe=quick", "trainer.epochs=0", "data.group=shop"]
            settings += [f"model.source={model}", f"data.train={folder}/t.csv", f"cache_dir={folder}/cache"]
            figures = [
                measured("-c", SPLIT, *settings),
                measured("-m", "experiments", *settings, f"run={folder}/run"),
                measured(
                    "-m", "experiments", "mode=report", f"run={folder}/run", f"cache_dir={folder}/cache"
                ),
            ]
            print(f"| {rows:,} | {classes:,} |", " | ".join(figures), "|", flush=True)
