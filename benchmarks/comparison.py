"""Times `experiments.compare` on 500 runs: 100 rates by 5 seeds, copied from one real MRPC run."""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from commands import GLUE, train

if __name__ == "__main__":
    original, random = (
        train("task=glue", GLUE, "model=bert_tiny", "optimizer.lr=1e-4", "trainer.steps=1")["run"],
        np.random.default_rng(0),
    )
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(500):
            folder = Path(
                shutil.copytree(
                    original,
                    f"{scratch}/glue/{number}",
                    ignore=shutil.ignore_patterns("checkpoints", "model"),
                )
            )
            identity = json.loads((folder / "identity.json").read_text())
            del identity["sha256"]
            for part in ("config", "settings"):
                identity[part] |= {"seed": number % 5, "optimizer.lr": 1e-5 * (1 + number // 5)}
            (folder / "identity.json").write_text(json.dumps(identity))
            np.savez(folder / "predictions/eval.npz", mean=(random.random((408, 1)) < 0.7).astype(np.int8))
        times = []
        for _ in range(5):
            started = time.perf_counter()
            subprocess.run(
                [sys.executable, "-m", "experiments.compare", scratch], capture_output=True, check=True
            )
            times.append(time.perf_counter() - started)
        print(f"500 runs: {statistics.median(times):.2f} s, the median of five")
