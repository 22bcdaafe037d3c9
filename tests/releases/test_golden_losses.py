"""Every task's losses in float32, step by step, so that any change of arithmetic is seen.

They are those of the first release. If you change them on purpose, paste what the failure prints.
"""

import json
from pathlib import Path

import pytest

import experiments

# A large epsilon keeps Adam from magnifying rounding, which differs between processors.
COMMON = (
    "trainer.precision=float32 trainer.steps=4 trainer.eval_every=4 trainer.log_every=1 optimizer.lr=0.05 "
    "optimizer.epsilon=1e-4"
)
GOLDEN = json.loads(Path(__file__).with_name("golden_losses.json").read_text())
QUICK = ("task=demo", "task=nq")


def losses(settings):
    """Of each step, and then of the evaluation."""
    model = [] if "translate" in settings else ["model.source=toy", "task.max_length=96"]
    result = experiments.run(*model, *COMMON.split(), *settings.split(), "output_dir=golden")
    history = json.loads(Path(result.run, "history.json").read_text())
    return [round(point["loss"], 7) for point in history["train"] + history["eval"]]


@pytest.mark.parametrize(
    "settings",
    [pytest.param(each, marks=() if each.startswith(QUICK) else pytest.mark.heavy) for each in GOLDEN],
)
def test_losses_are_unchanged(format_1, settings):
    found = losses(settings)
    assert found == pytest.approx(GOLDEN[settings], rel=2e-5), found
