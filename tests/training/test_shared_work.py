"""What a job saves by training only the words in use, and by following another job."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import experiments
from experiments.commands import composition
from experiments.devices import global_settings
from experiments.models.split_vocabulary import WORDS
from experiments.modes import learners, train
from experiments.sweeps import progress
from experiments.training.step import TrainStep

from support import largest_gap, last_weights
from toy_models import toy_vocabulary, write_toy_bert


@pytest.mark.heavy
@pytest.mark.parametrize(
    "settings", ["task=classify", "task=nq optimizer=radam optimizer.layer_decay=0.5 trainer.accumulate=2"]
)
def test_a_split_table_ends_as_a_whole_one_does(settings, run, tmp_path, monkeypatch):
    source = write_toy_bert(
        tmp_path / "large", layers=1, vocabulary=[*toy_vocabulary(), *(f"w{n}" for n in range(3000))]
    )
    common = (
        f"{settings} data=sample model.source={source} trainer.steps=6 optimizer.lr=0.01 "
        "optimizer.weight_decay=2.0"
    )
    split = run(common)
    monkeypatch.setattr(learners, "DECAYING_ALIKE", ())
    whole = run(common, "tag=whole")
    assert largest_gap(last_weights(split), last_weights(whole)) < 1e-6
    assert split.eval["loss"] == pytest.approx(whole.eval["loss"], rel=1e-5)
    assert split.details["trainable_parameters"] == whole.details["trainable_parameters"]
    unused = load_file(source / "model.safetensors")["bert.embeddings.word_embeddings.weight"][-1]
    rates = np.array([5, 10, 8, 6, 4, 2]) / 1000 * (0.5**2 if "layer_decay" in settings else 1)
    assert last_weights(split)[WORDS][-1] == pytest.approx(unused * np.prod(1 - 2.0 * rates), rel=1e-5)
    sizes = [
        max(path.stat().st_size for path in Path(each.run).glob("checkpoints/*/optim*"))
        for each in (split, whole)
    ]
    assert sizes[0] < sizes[1] / 2
    monkeypatch.undo()
    longer = [experiments.run(f"run={each.run}", "trainer.steps=8") for each in (split, whole)]
    assert largest_gap(*map(last_weights, longer)) < 1e-6


JOBS = ["seed=1 optimizer.lr=0.01", "seed=2 optimizer.lr=0.003 schedule=cosine trainer.steps=7"]


@pytest.mark.heavy
@pytest.mark.parametrize(
    "settings",
    [
        "task=classify",
        "task=ner trainer.loop=fit tuning=lora",
        "task=classify recipe=quick model.pretrained=false",
    ],
)
def test_a_job_after_another_is_traced_no_more_and_ends_as_it_does_alone(
    settings, run, toy, tmp_path, monkeypatch
):
    monkeypatch.setattr(learners, "_last", {})
    traces = []
    clipped = TrainStep._clipped
    monkeypatch.setattr(TrainStep, "_clipped", lambda *arguments: traces.append(1) or clipped(*arguments))

    def in_sweep(job):
        traces.clear()
        overrides = [
            *toy,
            f"output_dir={tmp_path}/swept",
            *f"{settings} data=sample trainer.steps=5 {job}".split(),
        ]
        with global_settings.preserved():
            return train.train(composition.compose(overrides), in_sweep=True)

    in_sweep(JOBS[0])
    second = in_sweep(JOBS[1])
    assert not traces
    alone = run(settings, "data=sample", *JOBS[1].split())
    assert largest_gap(last_weights(second), last_weights(alone)) == 0 and second.eval == alone.eval
    in_sweep("optimizer.weight_decay=0.5")
    assert traces


def test_a_sweeps_time_left_leaves_out_the_start_of_its_workers():
    one_by_one = [(0, 20, 20), (1, 5, 25)]
    assert progress.seconds_left([1, 1, 1, 2, 0], one_by_one) == 15
    two_at_once = [(0, 20, 20), (1, 21, 21), (2, 5, 25)]
    assert progress.seconds_left([1] * 7, two_at_once) == 10
