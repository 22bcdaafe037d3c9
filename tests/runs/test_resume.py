import errno
import json
import random
import shutil
import signal
import socket
import time
from pathlib import Path

import pytest
import safetensors.numpy

import experiments
from experiments import Interrupted, RunFailed, UserError
from experiments.core import lease, processes, storage
from experiments.core.lease import Lease
from experiments.runs.folder import Run

from support import SAMPLES, finish, largest_gap, last_weights, only_run, scalars, start_command, wait_until
from user_callbacks import disturb

SHORT = "trainer.steps=20 trainer.eval_every=6 trainer.steps_per_loop=1 trainer.log_every=4 optimizer.lr=3e-3"
LONG = "trainer.steps=300 trainer.eval_every=100 trainer.checkpoint_every=5 optimizer.lr=3e-3"


def unbroken_run(toy, folder, settings):
    return Run(experiments.run(*toy, *settings.split(), f"output_dir={folder}").run)


@pytest.fixture(scope="module")
def short(toy, tmp_path_factory):
    return unbroken_run(toy, tmp_path_factory.mktemp("short"), SHORT)


@pytest.fixture(scope="module")
def long(toy, tmp_path_factory):
    return unbroken_run(toy, tmp_path_factory.mktemp("long"), LONG)


def assert_equal_runs(resumed, unbroken):
    assert largest_gap(last_weights(resumed), last_weights(unbroken)) == 0
    assert resumed.result()["eval"] == unbroken.result()["eval"]
    assert resumed.result()["best_step"] == unbroken.result()["best_step"]
    ours, theirs = scalars(resumed.path), scalars(unbroken.path)
    assert ours["eval/loss"] == theirs["eval/loss"]
    assert [step for step, _ in ours["train/loss"]] == [step for step, _ in theirs["train/loss"]]
    assert [v for _, v in ours["train/loss"]] == pytest.approx([v for _, v in theirs["train/loss"]], rel=1e-5)


@pytest.mark.parametrize("loop", ["custom", "fit"])
@pytest.mark.heavy
def test_a_run_killed_at_random_and_mid_save_ends_bit_identical(toy, tmp_path, long, loop):
    arguments, chance = [*toy, *LONG.split(), f"trainer.loop={loop}"], random.Random(loop)

    def newest():
        return max(
            (int(p.parent.name[5:]) for p in tmp_path.glob("outputs/*/*/checkpoints/*/state.json")), default=0
        )

    def is_saving():
        folders = list(tmp_path.glob("outputs/*/*/checkpoints/step-*"))
        return folders and not (max(folders) / "state.json").exists()

    for mid_save in (True, False):
        process, target = start_command(*arguments, cwd=tmp_path), newest() + chance.randint(20, 90)
        wait_until(lambda target=target: newest() >= target, process)
        wait_until(is_saving, process) if mid_save else time.sleep(chance.random() / 20)
        process.kill()
        finish(process, -signal.SIGKILL)
    assert "Resuming from step" in finish(start_command(*arguments, cwd=tmp_path)).stderr
    assert_equal_runs(only_run(tmp_path), long)


@pytest.mark.heavy
def test_signals_save_and_either_loop_goes_on(command, run, tmp_path, short):
    stopped = command(SHORT, disturb(5, "SIGTERM"), status=75)
    assert "Traceback" not in stopped.stderr
    stored = only_run(tmp_path)
    assert (stored.result()["status"], stored.checkpoints.steps()) == ("interrupted", [5])
    with pytest.raises(Interrupted, match="at step 12"):  # where an evaluation is due, and not yet made
        run(f"{SHORT} trainer.loop=fit", disturb(12, "SIGINT"))
    run(SHORT)
    assert_equal_runs(only_run(tmp_path), short)


@pytest.mark.parametrize("damage", ["flipped", "cut", "state"])
@pytest.mark.heavy
def test_a_damaged_newest_checkpoint_falls_back_to_the_one_before(run, tmp_path, short, capfd, damage):
    shutil.copytree(short.path, tmp_path / "outputs/demo" / Path(short.path).name)
    stored = only_run(tmp_path)
    stored.update_result(status="running")
    names = {"flipped": "weights.safetensors", "cut": "optimizer.safetensors", "state": "state.json"}
    path = Path(stored.checkpoints.path(20, names[damage]))
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]) if damage == "flipped" else content[:-9])
    run(SHORT)
    errors = capfd.readouterr().err
    assert "Going back to before step 20" in errors
    assert "Resuming from step 18" in errors
    assert_equal_runs(stored, short)


@pytest.mark.heavy
def test_faults_leave_the_last_good_checkpoint_and_say_what_to_do(run, tmp_path, short, monkeypatch):
    with pytest.raises(RunFailed, match="not finite at step 9"):
        run(SHORT, disturb(8, "nan"))
    stored = only_run(tmp_path)
    assert (stored.result()["status"], stored.checkpoints.steps()) == ("failed", [6])

    with pytest.raises(RunFailed, match=r"trainer\.accumulate=2"):
        run(SHORT, disturb(8, "oom"))

    def full_disk(tensors, path, metadata):
        Path(path).write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(RunFailed, match="No space left"):
        patch.setattr(safetensors.numpy, "save_file", full_disk)
        run(SHORT)
    assert storage.children(stored.file("checkpoints")) == ["step-00000006"]
    run(SHORT)
    assert_equal_runs(stored, short)


def test_more_steps_extend_a_run_and_other_changes_are_named(tmp_path, short, capfd):
    folder = shutil.copytree(short.path, tmp_path / "a copy [b]")
    with pytest.raises(UserError, match=r"(?s)seed=9 \(the run has 0\).*optimizer\.lr=0\.5"):
        experiments.run(f"run={folder}", "optimizer.lr=0.5", "seed=9")
    with pytest.raises(UserError, match=r"optimizer=lamb \(the run has adamw\)"):
        experiments.run(f"run={folder}", "optimizer=lamb")
    result = experiments.run(f"run={folder}", "task=demo", "trainer.steps=40")
    assert "Extending the run from 20 to 40 steps" in capfd.readouterr().err
    assert (result.details["status"], result.details["step"]) == ("finished", 40)
    rates = dict(scalars(folder.rename(tmp_path / "plain"))["train/learning_rate"])
    assert list(rates) == list(range(4, 41, 4))
    assert rates[24] == pytest.approx(3e-3 * (40 - 23) / 36)


def test_a_second_process_on_the_same_run_is_refused(command, tmp_path, short):
    folder = shutil.copytree(short.path, tmp_path / "outputs/demo" / Path(short.path).name)
    Run(str(folder)).update_result(status="running")
    with Lease(str(folder)):
        assert "is in use by process" in command(SHORT, status=2).stderr


def test_a_lease_from_another_machine_blocks_only_while_it_is_renewed(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.05)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 1.0)
    with Lease(str(tmp_path)) as holder:
        [claim] = (tmp_path / ".lease").glob("*.json")
        with monkeypatch.context() as patch, pytest.raises(UserError, match=socket.gethostname()):
            patch.setattr(processes, "_process_table", iter(map(str, range(10**6))).__next__)
            time.sleep(0.2)
            Lease(str(tmp_path)).wait_or_refuse()
        abandoned = json.loads(claim.read_text()) | {"table": "a machine that has gone"}
    claim.write_text(json.dumps(abandoned))
    with Lease(str(tmp_path)), pytest.raises(RunFailed, match="taken over"):
        holder.confirm()


@pytest.mark.heavy
def test_two_processes_may_fill_one_cache(toy, tmp_path, data):
    arguments = [
        *toy,
        "mode=prepare",
        "task=glue",
        "task.name=sst2",
        f"data.path={data}/glue",
        "cache_dir=cache",
    ]
    for process in [start_command(*arguments, cwd=tmp_path) for _ in range(2)]:
        assert "67,349 rows of " in finish(process).stderr
    assert len(list(tmp_path.glob("cache/features/*/done"))) == 2


@pytest.mark.heavy
def test_a_whole_run_with_every_path_in_a_bucket(toy, short, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for source, target in {toy[0].partition("=")[2]: "model", str(SAMPLES / "tickets"): "data"}.items():
        for file in storage.files_under(source):
            storage.copy(file, f"ram://bucket/{target}{file.removeprefix(source)}")
    paths = [
        "model.source=ram://bucket/model",
        "data.path=ram://bucket/data",
        "output_dir=ram://bucket/outputs",
    ]
    arguments = [*paths, toy[1], *SHORT.split()]
    with pytest.raises(Interrupted):
        experiments.run(*arguments, disturb(7, "SIGTERM"))
    with monkeypatch.context() as patch:
        patch.setattr("experiments.features.preparation._fill", pytest.fail)
        result = experiments.run(*arguments, "export=true")
    assert_equal_runs(Run(result.run), short)
    assert b"Resuming from step 7" in storage.read_bytes(f"{result.run}/run.log")
    assert len(storage.children(f"{result.run}/checkpoints")) <= 3
    assert storage.children("ram://bucket/outputs/.cache/features")
    assert storage.exists(f"{result.run}/export/saved_model/1/saved_model.pb")
    assert not list(tmp_path.iterdir())


def test_a_run_from_a_later_release_is_refused(tmp_path, short):
    folder = shutil.copytree(short.path, tmp_path / "run")
    config = folder / "config.yaml"
    config.write_text(config.read_text().replace("format: 4", "format: 99"))
    with pytest.raises(UserError, match="later release"):
        experiments.load(folder)
