"""Compiles the largest presets for eight TPU chips. `python benchmarks/tpu_memory.py [NAME ...]`"""

import sys

from commands import DATA, IMDB, call

NQ = (
    "task=nq model=bert_large task.include_unknowns=1 "
    f"data.train={DATA}/nq/simplified-nq-train-sample.jsonl data.eval={DATA}/nq/nq-dev-10.jsonl.gz"
)
SETUPS = {
    "nq_v5e": f"{NQ} strategy.topology=v5e:2x4",
    "nq_v4": f"{NQ} strategy.topology=v4:2x2x2",
    "imdb_adapter": f"recipe=imdb_adapter {IMDB} data.limit=4000 strategy.topology=v5e:2x4",
    "wmt_base": f"recipe=wmt_base data.path={DATA}/multi30k trainer.steps=200 strategy.topology=v5e:2x4",
    "transformer_big": (
        f"task=translate model=transformer_big data.path={DATA}/multi30k trainer.steps=200 "
        "strategy.topology=v5e:2x4"
    ),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or SETUPS:
        plan = call("mode=check", "strategy=tpu", *SETUPS[name].split()).stdout
        print(name, plan[plan.index("Compiled for") :], flush=True)
