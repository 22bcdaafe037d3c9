import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from experiments.sweeps import proposals

RATES = {"optimizer.lr": CategoricalDistribution(["1e-5", "1e-4", "1e-3", "1e-2"])}


def searched(space, count, seed, at_once=1):
    study = optuna.create_study(direction="maximize")
    while len(study.trials) < count and proposals.untried(space, study.trials):
        study.enqueue_trial(proposals.propose(space, study.trials, seed + len(study.trials), 2))
        trial = study.ask(space)
        if trial.number % at_once == 0:  # the others are still running
            study.tell(trial, -trial.number)
    return [tuple(trial.params.values()) for trial in study.trials]


@pytest.mark.parametrize("seed", [0, 100, 200])
@pytest.mark.parametrize(
    ("space", "size"), [(RATES, 4), (RATES | {"seed": IntDistribution(2, 6, step=2)}, 12)]
)
def test_a_search_tries_each_combination_once_and_then_ends(space, size, seed):
    tried = searched(space, 20, seed, at_once=1 + seed // 100)
    assert len(tried) == len(set(tried)) == size


def test_a_new_proposal_is_the_samplers_own():
    """So a search over real numbers that an earlier release began goes on as it would have."""
    space = RATES | {"optimizer.l2": FloatDistribution(1e-5, 1, log=True)}
    study = optuna.create_study(direction="maximize")
    for number in range(6):
        study.sampler = optuna.samplers.TPESampler(seed=number, n_startup_trials=2)
        study.tell(study.ask(space), -number)
    assert searched(space, 6, 0) == [tuple(trial.params.values()) for trial in study.trials]
