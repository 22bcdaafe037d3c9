"""Runs one job of a sweep in a worker, wherever the launcher has put us."""

import json
import signal
import sys
import tempfile
import threading
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from experiments.commands import composition
from experiments.commands.overrides import as_typed
from experiments.core.console import log, start_logging
from experiments.core.errors import Interrupted
from experiments.core.json_values import Json, JsonObject
from experiments.sweeps import origin, progress, slots, workers

interrupted = threading.Event()  # once set, jobs that have not begun are not begun


@dataclass(frozen=True)
class Outcome:
    job: str  # its overrides
    status: int  # as the command would exit
    run: str | None = None
    message: str = ""


def run_job(composed: DictConfig) -> JsonObject:
    """What a launcher calls. It returns an `Outcome` as plain values, whatever became of the job."""
    hydra_node = HydraConfig.get()
    start_logging()
    origin.end_with_it()
    overrides: Json = OmegaConf.to_container(hydra_node.overrides.task)
    job, number = as_typed(overrides), hydra_node.job.num + 1
    if interrupted.is_set():
        return asdict(Outcome(job, Interrupted.exit_status))
    config = composition.to_config(composed, hydra_node)
    with slots.claim(hydra_node) as slot, tempfile.TemporaryDirectory() as folder:
        log.info("\nJob %d: %s", number, job)
        began = time.time()
        order = {
            "config": config.as_dict(),
            "cores": slot.cores,
            "prefix": f"[{number}] " if slot.is_shared else "",
            "path": sys.path,
            "command": origin.command(),
        }
        Path(folder, "order.json").write_text(json.dumps(order))
        worker = workers.take(slot.environment, (config.strategy, slot.cores))
        try:
            status = worker.run(folder)
        except KeyboardInterrupt:
            interrupted.set()
            status = worker.stop()
        # A GPU of a shared machine and a TPU must be free for whichever process gets the next job.
        if status or interrupted.is_set() or slot.gpu or config.strategy.name in ("tpu", "multi_worker"):
            worker.kill()
        else:
            workers.keep(worker)
        reply = (
            json.loads(Path(folder, "reply.json").read_text()) if Path(folder, "reply.json").exists() else {}
        )
    if status < 0:
        memory = (
            " The machine may have run out of memory: try trainer.accumulate=2."
            if status == -signal.SIGKILL
            else ""
        )
        status, reply["message"] = 1, f"Killed by {signal.Signals(-status).name}.{memory}"
    if interrupted.is_set() and status:
        status = Interrupted.exit_status
    if status not in (0, Interrupted.exit_status):
        log.error("Job %d failed, and the sweep goes on: %s", number, reply.get("message", ""))
    if status != Interrupted.exit_status:
        progress.finished(hydra_node.sweep.dir, hydra_node.job.num, time.time() - began)
    return asdict(Outcome(job, status, **reply))
