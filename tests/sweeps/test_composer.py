import pytest
from hydra.types import RunMode

from experiments import UserError
from experiments.commands import composition
from experiments.sweeps.composer import Composer

# Each is composed for one value, and then asked for another.
COMMANDS = {
    "task=glue data.path=glue seed={} optimizer.lr=1e-3": (1, 2),
    "seed={} seed=5": (1, 2),
    "seed={} data.seed=${{seed}}": (1, 2),
    "tuning=lora suggested.tuning_lr={}": ("1e-3", "5e-3"),
    "trainer.steps={}": (5, "null"),
    "trainer.steps={} trainer={{steps:3}}": (1, 2),
    "trainer={{steps:3}} trainer.steps={}": (1, 2),
    "trainer.steps=4 trainer.steps={}": (1, 2),
    "recipe=quick task=classify trainer.epochs={}": (1, 2),
    "task=classify task.class_weights={}": ("{a:1,b:2}", "{a:3}"),
    "task=classify data.train={}": ("[a.csv,b.csv]", "[c.csv]"),
    "task=classify task.text={}": ("[a,b]", "c"),
    "++trainer.patience={}": (1, 2),
    "model={} seed=1": ("bert_tiny", "minilm"),
}


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.heavy
def test_a_later_job_gets_the_config_that_its_own_command_would(command):
    earlier, later = (command.format(value).split() for value in COMMANDS[command])
    with composition.hydra_at_work() as hydra:
        composer = Composer(hydra.config_loader, hydra.compose_config("config", [], RunMode.MULTIRUN))
        composer.job(earlier)
        config = composer.job(later).config
    assert config == composition.compose(later)


def test_a_later_seed_is_checked_too():
    with composition.hydra_at_work() as hydra:
        composer = Composer(hydra.config_loader, hydra.compose_config("config", [], RunMode.MULTIRUN))
        composer.job(["seed=1"])
        with pytest.raises(UserError, match="seed=2147483648: should be less"):
            composer.job([f"seed={2**31}"])
