"""Adapters, LoRA and full tuning side by side on IMDB. `python benchmarks/tuning.py [NAME ...]`"""

import sys

from commands import IMDB, train

SMALL = f"{IMDB} model=bert_tiny task.max_length=128 task.keep=last data.holdout=0 trainer.batch_size=32"
SETUPS = {
    **{method: f"task=imdb tuning={method} trainer.epochs=1" for method in ("full", "adapter", "lora")},
    "recipe": "recipe=imdb_adapter trainer.epochs=2",
}

if __name__ == "__main__":
    for name in sys.argv[1:] or SETUPS:
        result = train(*SETUPS[name].split(), *SMALL.split())
        size = sum(file.stat().st_size for file in max(result["run"].glob("checkpoints/*")).iterdir())
        print(
            f"{name}: {result['trainable_parameters']:,} trainable, "
            f"accuracy {result['test']['accuracy']:.4f}, "
            f"{result['train_examples_per_second']:.0f} examples/s, "
            f"memory {result['peak_memory_bytes'] / 1e6:.0f} MB, checkpoint {size / 1e6:.2f} MB",
            flush=True,
        )
