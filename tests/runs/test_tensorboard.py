import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import experiments
from experiments.commands import composition
from experiments.runs.folder import Run
from experiments.runs.tensorboard import EventWriter, hyperparameters

from support import BROWSER_FLAGS


@pytest.fixture
def sweep(toy, data, tmp_path):
    """The runs of a sweep over two rates and two decays, kept short."""
    mrpc = [
        *toy,
        "task=glue",
        f"data.path={data}/glue",
        "data.limit=32",
        "trainer.epochs=2",
        f"output_dir={tmp_path}",
    ]
    return [
        experiments.run(*mrpc, f"optimizer.lr={lr}", f"optimizer.weight_decay={decay}")
        for lr in (1e-4, 3e-4)
        for decay in (0, 0.1)
    ]


@pytest.mark.browser
@pytest.mark.heavy
def test_a_sweeps_scalars_and_hyperparameters_show_in_a_browser(sweep, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    line = [
        sys.executable,
        "-m",
        "tensorboard.main",
        "--logdir",
        tmp_path,
        "--host=127.0.0.1",
        f"--port={port}",
        "--load_fast=false",
    ]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as server, sync_playwright() as playwright:
        try:
            assert any("Press CTRL+C" in text for text in server.stderr)
            page = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=BROWSER_FLAGS
            ).new_page()
            expect.set_options(timeout=90_000)
            page.goto(f"http://127.0.0.1:{port}/#timeseries&tagFilter=eval/accuracy")
            for result in sweep:
                expect(page.get_by_text(f"glue/{Path(result.run).name}").first).to_be_attached()
            expect(page.locator("scalar-card line-chart").first).to_be_visible()
            page.goto(f"http://127.0.0.1:{port}/#hparams")
            table = page.locator("tf-hparams-table-view")
            for text in ("optimizer.lr", "0.00030000", Path(sweep[-1].run).name, "best/accuracy"):
                expect(table.get_by_text(text).first).to_be_attached()
            expect(table).to_be_visible()
            keys = table.get_by_text(re.compile(r"^\s*(model|seed|[a-z]+\.[a-z_]+)\s*$")).all()
            shown = [key.inner_text() for key in sorted(keys, key=lambda key: key.bounding_box()["x"])]
            assert shown[:2] == ["optimizer.lr", "optimizer.weight_decay"]
        finally:
            server.kill()


def opening_view(folder):
    """By TensorBoard's own backend: the keys that differ, each with its type, and the metrics in order."""
    from tensorboard import context
    from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
    from tensorboard.plugins import base_plugin
    from tensorboard.plugins.hparams import api_pb2, backend_context, get_experiment

    events = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory(str(folder)).Reload()
    provider = data_provider.MultiplexerDataProvider(events, str(folder))
    backend = backend_context.Context(base_plugin.TBContext(data_provider=provider))
    view = get_experiment.Handler(context.RequestContext(), backend, "", api_pb2.GetExperimentRequest()).run()
    kinds = {api_pb2.DATA_TYPE_FLOAT64: float, api_pb2.DATA_TYPE_STRING: str}
    differing = {key.name: kinds[key.type] for key in view.hparam_infos if key.differs}
    assert [key.name for key in view.hparam_infos[: len(differing)]] == list(differing)
    return differing, [metric.name.tag for metric in view.metric_infos]


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        (["task=nq task.doc_stride=9", "task=nq"], {"task.doc_stride": float}),
        (["trainer.patience=2 tag=7", ""], {"trainer.patience": float, "tag": str}),
        (
            ["method=rdrop", "method=rdrop method.rdrop.alpha=2", ""],
            {"method": str, "method.rdrop.alpha": float},
        ),
    ],
)
def test_hparams_opens_on_the_keys_that_differ(tmp_path, commands, expected):
    for number, command in enumerate(commands):
        (tmp_path / str(number)).mkdir()
        writer = EventWriter(Run(str(tmp_path / str(number))), 0)
        writer.describe("", hyperparameters(composition.compose(command.split()), {}))
        writer.close()
    assert opening_view(tmp_path)[0] == expected


def test_the_values_that_were_used_are_logged_with_pictures(run):
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
    from tensorboard.plugins.hparams import metadata
    from tensorboard.util.tensor_util import make_ndarray

    result = run("trainer.epochs=1")
    events = EventAccumulator(result.run).Reload()
    described = events.PluginTagToContent("hparams")
    used = metadata.parse_session_start_info_plugin_data(described[metadata.SESSION_START_INFO_TAG]).hparams
    keys = ("data.limit", "model.dropout", "trainer.steps", "schedule.warmup_steps")
    assert [used[key].number_value for key in keys] == [120, 0.1, 8, 1]
    assert opening_view(result.run)[1][0] == "best/accuracy"
    assert make_ndarray(events.Tensors("final/confusion_picture")[0].tensor_proto)[2].startswith(b"\x89PNG")
    hits, false, *_ = make_ndarray(events.Tensors("final/precision_recall")[0].tensor_proto)
    assert (hits[0], false[0]) == (40, 120)
