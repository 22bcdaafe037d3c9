"""One start of a run: first weights, restore, train, finish. Importing this imports TensorFlow."""

import dataclasses
import resource
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import cast

from experiments.core.console import log
from experiments.core.errors import Interrupted, Pruned, Stop
from experiments.core.lease import Lease
from experiments.core.signals import deferred_signals
from experiments.datasets.examples import Split
from experiments.features.features import Features
from experiments.runs.account import Account
from experiments.runs.folder import Run
from experiments.runs.identity import Identity
from experiments.runs.log_file import LogFile
from experiments.runs.result import HEAD_ESTIMATE, RunResult
from experiments.tasks.accounting import account_of, source_of
from experiments.tasks.protocols import Start
from experiments.training.finishing import Scored, finish, write_predictions
from experiments.training.inference import ForwardPass
from experiments.training.learner import Learner, explained_faults
from experiments.training.restoring import follow_chief, restore
from experiments.training.run_writer import ChiefRunWriter, RunWriter
from experiments.training.session import Session
from experiments.training.state import State
from experiments.training.training import train


def run_stages(
    learner: Learner,
    prepared: Mapping[str, Features],
    found: Mapping[str, Split],
    run: Run,
    identity: Identity,
    log_file: LogFile,
) -> None:
    cluster = learner.cluster
    with explained_faults(learner.config):
        start = _first_weights(learner, prepared)
    session = Session(learner, start.features, scores_step_0=bool(start.weights))
    with ExitStack() as stack:
        stop_requested = stack.enter_context(deferred_signals())
        state = State()
        writer = RunWriter()
        if cluster.is_chief:
            lease = stack.enter_context(Lease(run.path))
            with explained_faults(learner.config):
                state = restore(session, run)
                writer = ChiefRunWriter(session, run, identity, lease, state, start.assets)
            stack.callback(writer.close)
            log_file.write_to(run.file("run.log"))
            _pin_source(learner, run)

        def stop() -> None:
            if cluster.summed([stop_requested.is_set()])[0]:
                raise Interrupted(f"Interrupted at step {state.step}. The same command goes on from there.")

        with _recording_failure(writer), explained_faults(learner.config):
            state = follow_chief(session, run, state)
            best = train(session, state, writer, stop)
            scored = finish(session, run, state, best, writer, stop)
            if cluster.is_chief:
                accounts = _accounts(session, run, state, scored, {**found, **learner.task.views})
                if start.estimate:
                    estimate, account = start.estimate
                    write_predictions(
                        writer, HEAD_ESTIMATE, estimate, learner.task.scorer, session.metric, {}
                    )
                    scored[HEAD_ESTIMATE] = Scored(estimate, {}, [])
                    accounts[HEAD_ESTIMATE] = dataclasses.replace(account, later_steps=state.kept_step)
                writer.result(**_result(session, state, scored, accounts))
            cluster.summed([0])  # a worker that left early would break the others' connections


def _first_weights(learner: Learner, prepared: Mapping[str, Features]) -> Start:
    """A resumed run needs this stage too, for its features. A checkpoint then replaces the weights."""
    if not learner.task.start:
        return Start(prepared)
    forward = ForwardPass(learner.cluster, learner.config.trainer, learner.kernels)
    start = learner.task.start(prepared, learner.model, forward)
    learner.parameters.assign(start.weights)
    return start


def _pin_source(learner: Learner, run: Run) -> None:
    model = learner.config.model
    if model.source and (source := Run(model.source)).exists():
        source.checkpoints.pin(source.step_of(model.checkpoint), run.path)


def _accounts(
    session: Session, run: Run, state: State, scored: Mapping[str, Scored], found: Mapping[str, Split]
) -> dict[str, Account]:
    scorer = session.learner.task.scorer
    training = run.training_digests()
    sources = {name: source_of(found[name], session.learner.config.data) for name in scored}
    return {
        name: account_of(each.evaluation, scorer, sources[name], state.kept_step, training, each.chosen)
        for name, each in scored.items()
    }


def _result(
    session: Session, state: State, scored: Mapping[str, Scored], accounts: Mapping[str, Account]
) -> RunResult:
    task = session.learner.task
    remarks = {name: each.remarks for name, each in scored.items()}
    result: RunResult = {"status": "finished", "best_step": state.kept_step, "remarks": remarks}
    if task.baselines and (first := next(iter(scored), None)):
        baselines = task.baselines(first, scored[first].evaluation.scores, session.metric)
        result["baselines"] = baselines.scores
        merged = remarks[first] | baselines.remarks
        remarks[first] = {key: merged[key] for key in sorted(merged, key=lambda key: (key != "note", key))}
    result["accounts"] = {name: account.stored() for name, account in accounts.items()}
    result["shown_metrics"] = task.scorer.shown_metrics
    unit = 1 if sys.platform == "darwin" else 1024
    result["peak_memory_bytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return cast(RunResult, result | {name: each.evaluation.scores for name, each in scored.items()})


@contextmanager
def _recording_failure(writer: RunWriter) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        ending: RunResult = {"status": "failed", "error": str(error)[:2000]}
        if isinstance(error, Interrupted | KeyboardInterrupt | Pruned):
            ending = {"status": "pruned" if isinstance(error, Pruned) else "interrupted"}
        log.debug("The run is %s: %s", ending["status"], error, exc_info=not isinstance(error, Stop))
        with suppress(OSError, Stop):  # the first error is the one to report
            writer.result(**ending)
        raise
