import pytest

from experiments.contract.subject import helper_process

from support import ROOT


@pytest.fixture(scope="session")
def helper():
    """One process for all subjects, since starting TensorFlow costs more than most promises."""
    with helper_process() as process:
        yield process


@pytest.fixture(scope="module")
def capitals():
    """The example's folder, with its modules and this folder's importable."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "examples/capitals")
        patch.syspath_prepend(ROOT / "tests/contract")
        yield ROOT / "examples/capitals"
