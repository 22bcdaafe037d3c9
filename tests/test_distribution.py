import importlib.util
import json
import signal
import socket
import time
from unittest import mock

import pytest

import experiments
from experiments import UserError, composition
from experiments.backend import tf
from experiments.runs.folder import Run
from experiments.training import preflight, strategies

from support import finish, largest_gap, last_weights, only_run, start_command
from user_callbacks import disturb

# 120 and 40 examples: the last training batch has one, fewer than there are replicas.
EXACT = (
    "model.dropout=0 trainer.batch_size=17 trainer.eval_batch_size=13 trainer.steps=18 trainer.eval_every=6 "
    "trainer.steps_per_loop=2 optimizer.lr=1e-3 optimizer.epsilon=1e-5"
)


@pytest.fixture(scope="module")
def alone(toy, tmp_path_factory):
    return Run(experiments.run(*toy, *EXACT.split(), f"output_dir={tmp_path_factory.mktemp('alone')}").run)


def assert_same(run, alone):
    assert largest_gap(last_weights(run), last_weights(alone)) < 1e-5
    assert run.result()["eval"] == pytest.approx(alone.result()["eval"], abs=1e-5)


def test_two_replicas_equal_one(command, tmp_path, alone):
    command(f"{EXACT} strategy=mirrored strategy.cpu_replicas=2 trainer.loop=fit trainer.xla=true")
    assert only_run(tmp_path).read("environment.json")["replicas"] == 2
    assert_same(only_run(tmp_path), alone)


def test_four_replicas_equal_one_and_another_strategy_goes_on(command, run, tmp_path, alone):
    command(
        f"{EXACT} strategy=mirrored strategy.cpu_replicas=4 trainer.accumulate=2",
        disturb(14, "SIGTERM"),
        status=75,
    )
    assert only_run(tmp_path).read("environment.json")["replicas"] == 4
    evaluated, expected = (each.read("history.json")["eval"] for each in (only_run(tmp_path), alone))
    assert evaluated == [pytest.approx(point, abs=1e-5) for point in expected[:2]]
    run(f"{EXACT} strategy=cpu")
    assert_same(only_run(tmp_path), alone)


@pytest.mark.parametrize("loop", ["custom", "fit"])
def test_float16_with_loss_scaling_trains_on_replicas_under_xla(command, tmp_path, alone, loop):
    command(
        f"{EXACT} strategy=mirrored strategy.cpu_replicas=2 trainer.precision=float16 trainer.xla=true "
        f"trainer.loop={loop}"
    )
    run = only_run(tmp_path)
    assert run.checkpoints.tensors(18, "optimizer")["loss_scale/scale"] >= 1024
    assert run.result()["eval"]["loss"] == pytest.approx(alone.result()["eval"]["loss"], abs=5e-3)


def test_two_workers_equal_one_process_although_one_is_killed(toy, tmp_path, alone, private_network):
    def start(index, port, *more):
        cluster = {"worker": [f"127.0.0.1:{port}", f"127.0.0.1:{port + 1}"]}
        env = {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})}
        arguments = [*toy, *EXACT.split(), "strategy=multi_worker", "strategy.timeout=100", *more]
        return start_command(*arguments, cwd=tmp_path, env=env, prefix=private_network)

    chief, doomed = start(0, 2222), start(1, 2222, disturb(8, "SIGKILL"))
    finish(doomed, -signal.SIGKILL)
    assert "Lost contact" in finish(chief, 75).stderr
    assert only_run(tmp_path).checkpoints.steps() == [6]

    chief, other = (start(index, 3333, "trainer.loop=fit", "trainer.xla=true") for index in (0, 1))
    assert "Resuming from step 6" in finish(chief).stderr
    assert "Run folder" not in finish(other).stderr
    assert_same(only_run(tmp_path), alone)


@pytest.mark.parametrize(
    "task",
    [
        "task=glue task.name=stsb tuning=lora optimizer=lamb schedule=cosine",
        "task=imdb task.head=max_mean tuning=adapter optimizer=radam schedule=one_cycle optimizer.l2=0.01",
        "task=classify task.kind=multilabel task.class_weights=balanced schedule=cyclic",
        "task=nq trainer.loop=fit",
        "task=squad trainer.precision=bfloat16",
    ],
)
def test_every_tasks_steps_compile_with_xla(run, task):
    result = run(f"{task} data=sample trainer.xla=true trainer.steps=2 trainer.eval_every=2")
    assert Run(result.run).read("environment.json")["xla"]
    assert 0 < result.eval["loss"] < 20


@pytest.fixture
def tpu(monkeypatch):
    """TensorFlow's ways to a TPU, replaced. The strategy that they give runs on the CPU."""
    calls = mock.Mock()
    calls.strategy.return_value = tf.distribute.OneDeviceStrategy("CPU:0")
    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", calls.resolver)
    monkeypatch.setattr(tf.config, "experimental_connect_to_cluster", calls.connect)
    monkeypatch.setattr(tf.tpu.experimental, "initialize_tpu_system", calls.initialize)
    monkeypatch.setattr(tf.distribute, "TPUStrategy", calls.strategy)
    return calls


@pytest.fixture
def devices(tmp_path, monkeypatch):
    def add(vendor, device):
        (tmp_path / "pci" / device).mkdir(parents=True)
        (tmp_path / "pci" / device / "vendor").write_text(vendor + "\n")
        (tmp_path / "pci" / device / "device").write_text(device + "\n")

    monkeypatch.setattr(preflight, "PCI_DEVICES", tmp_path / "pci")
    return add


def test_auto_finds_a_local_tpu_among_the_machines_own_devices(tpu, devices):
    config = composition.compose([])
    devices("0x1ae0", "0x0042")  # Google's network card
    assert not preflight.uses_tpu(config.strategy)
    devices("0x1ae0", "0x0063")
    cluster = strategies.connect(config)
    assert (cluster.device, cluster.precision, cluster.static) == ("TPU", "bfloat16", True)
    assert [call[0] for call in tpu.mock_calls] == ["resolver", "initialize", "strategy"]
    tpu.resolver.assert_called_once_with(tpu="local", zone=None, project=None)


def test_a_named_node_is_connected_to_and_trained_on(tpu, run):
    node = "strategy=tpu strategy.address=node-1 strategy.zone=z strategy.project=p"
    result = run(
        f"{node} output_dir=ram://tpu/outputs trainer.precision=auto trainer.steps=5 "
        "trainer.eval_batch_size=7"
    )
    assert [call[0] for call in tpu.mock_calls] == ["resolver", "connect", "initialize", "strategy"]
    tpu.resolver.assert_called_once_with(tpu="node-1", zone="z", project="p")
    assert Run(result.run).read("environment.json")["precision"] == "bfloat16"
    assert result.eval["examples"] == 40


def test_a_grpc_address_must_answer(tpu):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"grpc://127.0.0.1:{server.getsockname()[1]}"
        config = composition.compose(
            ["strategy=tpu", f"strategy.address={address}", "output_dir=ram://tpu/grpc"]
        )
        preflight.check(config)
        strategies.connect(config)
        tpu.connect.assert_called_once_with(tpu.resolver.return_value)
    with pytest.raises(UserError, match="does not answer"):
        preflight.check(config)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("strategy=tpu", "has no TPU"),
        ("strategy=tpu strategy.address=node-1", "cannot read the features.*\n.*gs://"),
        ("strategy=tpu strategy.address=node-1 output_dir=ram://tpu/x", "strategy.zone and strategy.project"),
        ("output_dir=nosuchscheme://bucket/x", "cannot write there"),
        ("strategy=multi_worker", "TF_CONFIG"),
        ("strategy=mirrored strategy.num_gpus=64", "needs 64 GPU"),
        ("mode=check strategy=tpu strategy.topology=v9:1", "v5e:2x4"),
    ],
)
def test_what_cannot_work_stops_before_any_download(tpu, devices, monkeypatch, overrides, message):
    monkeypatch.setattr("experiments.runner.make_task", pytest.fail)
    with pytest.raises(UserError, match=message):
        experiments.run("task=nq", "model=bert_large", *overrides.split())
    assert not tpu.mock_calls


def test_a_bucket_that_does_not_answer_is_given_up_on(monkeypatch):
    monkeypatch.setattr(preflight, "PROBE_SECONDS", 0.1)
    monkeypatch.setattr("experiments.storage.write", lambda *_: time.sleep(1))
    with pytest.raises(UserError, match="no answer"):
        preflight.check(composition.compose(["output_dir=ram://slow/outputs"]))


def test_check_prints_the_plan_and_makes_no_run(run, tmp_path):
    plan = run("mode=check task.max_length=12 trainer.epochs=2 tuning=frozen").details["plan"]
    rows = {line[:26].strip(): line[26:] for line in plan.splitlines()}
    assert rows["train examples"].startswith("120 in 120 sequences, ")
    assert not rows["train examples"].endswith(" 0.0% truncated")
    assert (rows["trainable parameters"], rows["batch per replica"]) == ("68", "16 sequences")
    assert rows["steps"].startswith("16 (8 per epoch)")
    assert sum(int(line.split()[-1]) for line in plan.split("truncation:\n")[1].splitlines()) == 120
    assert not (tmp_path / "outputs").exists()


@pytest.mark.skipif(not importlib.util.find_spec("libtpu"), reason="needs the tpu-check extra")
def test_the_tpu_compiler_takes_both_steps(command, private_network):
    arguments = "mode=check task=nq data=sample strategy=tpu strategy.topology=v5e:2x4 trainer.precision=auto"
    plan = command(arguments, prefix=private_network).stdout
    assert "the training step fits" in plan
    assert "the evaluation step fits" in plan
    assert "4 sequences" in plan
