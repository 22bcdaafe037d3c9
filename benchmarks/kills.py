"""Kills a run again and again, and compares its weights with an unbroken run's.

`python benchmarks/kills.py custom|fit [KILLS]`
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from commands import command, train


def checkpoint_folders(outputs):
    return sorted(outputs.glob("*/*/checkpoints/step-*"))


def newest_step(outputs):
    return max(
        (int(f.name[5:]) for f in checkpoint_folders(outputs) if (f / "state.json").exists()), default=0
    )


def is_saving(outputs):
    return any(not (folder / "state.json").exists() for folder in checkpoint_folders(outputs)[-1:])


def main(loop, kills=10):
    kills, chance, mid_save = int(kills), random.Random(0), 0
    settings = [
        f"trainer.loop={loop}",
        f"trainer.steps={30 * kills}",
        "trainer.eval_every=25",
        "trainer.checkpoint_every=4",
    ]
    with tempfile.TemporaryDirectory() as scratch:
        broken = Path(scratch, "broken")
        for kill in range(kills):
            target = newest_step(broken) + chance.choice([4, 8])
            with subprocess.Popen(
                command(*settings, f"output_dir={broken}"), stderr=subprocess.DEVNULL
            ) as process:
                while process.poll() is None and not (
                    newest_step(broken) >= target and (kill % 2 or is_saving(broken))
                ):
                    time.sleep(0.01)
                time.sleep(chance.random() * (0.3 if kill % 2 else 0.03))
                process.kill()
            if process.returncode != -9:
                sys.exit(f"The run ended by itself, with status {process.returncode}.")
            mid_save += is_saving(broken)
        results = [train(*settings, f"output_dir={folder}") for folder in (broken, Path(scratch, "unbroken"))]
        weights = [
            max(result["run"].glob("checkpoints/*/weights.safetensors")).read_bytes() for result in results
        ]
        same = weights[0] == weights[1] and results[0]["eval"] == results[1]["eval"]
        print(f"{loop}: {kills} kills, {mid_save} of them during a save; bit-identical: {same}")
        sys.exit(not same)


if __name__ == "__main__":
    main(*sys.argv[1:])
