"""`mode=serve`, through Hugging Face's own client and through plain sockets."""

import asyncio
import http.client
import itertools
import json
import re
import socket
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import huggingface_hub.constants
import pytest
from huggingface_hub import InferenceClient

import experiments
from experiments import UserError
from experiments.core import cancellation
from experiments.core.cancellation import Cancelled
from experiments.serving import batching
from experiments.serving.batching import Batcher, QueueFull

from server_client import post, served
from support import run_command, run_script, start_command

TEXTS = ["my parcel is late", "😀 Mira Holt <b>flew</b> to Lisbon", "please refund the invoice"]


@pytest.fixture(autouse=True)
def client_may_connect(no_hub_unless_marked, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)


@pytest.fixture(scope="module")
def trained(toy, tmp_path_factory):
    settings = "task=classify data=sample trainer.steps=10 optimizer.lr=0.01 export=true export_format=onnx"
    folder = experiments.run(*toy, *settings.split(), f"output_dir={tmp_path_factory.mktemp('served')}").run
    return f"{folder}/export/onnx"


@pytest.fixture(scope="module")
def address(trained):
    with served(trained, "allowed_hosts=[models.example]") as (address, process):
        yield address
        assert "tensorflow" not in Path(f"/proc/{process.pid}/maps").read_text()


def test_many_clients_get_their_own_answers(trained, address):
    texts = [f"{text} {number}" for number in range(20) for text in TEXTS]
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(InferenceClient(address).text_classification, texts))
    for found, expected in zip(answers, experiments.load(trained).predict(texts), strict=True):
        assert found[0].label == expected["label"]
        assert {each.label: each.score for each in found} == pytest.approx(
            expected["probabilities"], abs=1e-5
        )
    status, lists = post(address, {"inputs": TEXTS, "parameters": {"top_k": 2}})
    assert (status, list(map(len, lists))) == (200, [2, 2, 2])


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (b"{", "The body: Invalid JSON"),
        (b"[" * 100_000, "The body"),
        (b'{"inputs": "\\ud800"}', "The body"),
        ({}, "inputs: Field required"),
        ({"inputs": 3}, "inputs: should be"),
        ({"inputs": ["a"] * 257}, "1 to 256"),
        ({"inputs": {"body": "a"}}, "inputs: .*no column 'text'"),
        ({"inputs": "a", "parameters": {"top_k": 0}}, "parameters.top_k"),
        ({"inputs": "a", "parameters": {"function_to_apply": "none"}}, "parameters.function_to_apply"),
        ({"inputs": "a", "parameters": {"stride": 1}}, "parameters.stride: this server does not follow"),
    ],
    ids=range(10),
)
def test_a_bad_request_is_told_its_field(address, body, named):
    status, answer = post(address, body)
    assert status == 422 and re.search(named, answer["error"])


def connected(address):
    return socket.create_connection((urlsplit(address).hostname, urlsplit(address).port), timeout=60)


def asked(address, method="POST", path="/", inputs="a", **headers):
    with closing(http.client.HTTPConnection(urlsplit(address).netloc, timeout=60)) as connection:
        connection.request(
            method, path, json.dumps({"inputs": inputs}) if method == "POST" else None, headers
        )
        response = connection.getresponse()
        return response.status, response.headers, response.read()


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        ("{own}", None, 200),
        ("{own}", "http://{own}", 200),
        ("LocalHost:9", "http://localhost:9", 200),  # through a tunnel
        ("[::1]:9", None, 200),
        ("models.example", "https://models.example", 200),
        ("{own}", "https://models.example", 200),  # a proxy has rewritten the host
        ("{own}", "https://other.example", 403),
        ("{own}", "http://127.0.0.1:9", 403),
        ("{own}", "null", 403),
        ("other.example:9", "http://other.example:9", 403),
        ("localhost.other.example", None, 403),
        ("other.example@localhost", None, 403),
        ("[", None, 403),
    ],
)
def test_only_its_own_names_and_page_reach_the_server(address, host, origin, status):
    given = {"Host": host} | ({"Origin": origin} if origin else {})
    headers = {name: value.format(own=urlsplit(address).netloc) for name, value in given.items()}
    for method in ("POST", "GET"):
        answered, _, body = asked(address, method, **headers)
        assert (answered, b"allowed_hosts" in body) == (status, status == 403)


def test_the_answer_says_which_texts_were_cut(address):
    _, headers, body = asked(address, inputs=["short", "long " * 600, "short", "long " * 700])
    assert headers["X-Truncated-Inputs"] == "1,3"
    marks = [{label.get("truncated") for label in labels} for labels in json.loads(body)]
    assert marks == [{None}, {True}, {None}, {True}]
    assert "X-Truncated-Inputs" not in asked(address)[1]
    assert InferenceClient(address).text_classification("long " * 600)[0].label


def test_a_large_body_is_refused_before_it_is_sent(address):
    with connected(address) as connection:
        connection.sendall(b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 8000001\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_health_the_description_and_a_port_in_use(trained, address, tmp_path):
    assert json.load(urllib.request.urlopen(f"{address}health")) == {"status": "ok"}
    assert asked(address, "HEAD", "/health")[::2] == asked(address, "HEAD")[::2] == (200, b"")
    described = urllib.request.urlopen(f"{address}openapi.json").read().decode()
    assert "top_k" in described and "$defs" not in described
    taken = run_command(
        "mode=serve", f"run={trained}", f"port={urlsplit(address).port}", cwd=tmp_path, status=2
    )
    assert "Address already in use" in taken.stderr


def test_sigterm_lets_a_request_finish(trained):
    body = json.dumps({"inputs": TEXTS}).encode()
    with served(trained) as (address, process), connected(address) as connection:
        connection.sendall(b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(body))
        assert post(address, {"inputs": "a"})[0] == 200  # so the first has been taken on too
        assert asked(address, Host="other.example")[0] == 403  # as it is by default
        process.terminate()
        time.sleep(0.5)
        connection.sendall(body)
        assert connection.recv(100).startswith(b"HTTP/1.1 200")
        process.wait(60)


AFTER_A_FORK = """
import os, sys, experiments
core = {min(os.sched_getaffinity(0))}
if sys.argv[2] == "one core":
    os.sched_setaffinity(0, core)
model, texts = experiments.load(sys.argv[1]), ["my parcel is late " * number for number in range(1, 40)]
expected = model.predict(texts)
if sys.argv[2] == "one core":
    assert all(os.sched_getaffinity(int(thread)) == core for thread in os.listdir("/proc/self/task"))
if os.fork():
    assert model.predict(texts) == expected
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
import signal
signal.alarm(30)
for ask in (lambda: model, lambda: experiments.load(sys.argv[1])):
    try:
        print(ask().predict(texts) == expected, flush=True)
    except experiments.UserError as error:
        print(str(error).splitlines()[0], flush=True)
if "tensorflow" in sys.modules:
    os._exit(0)
"""


@pytest.mark.parametrize("cores", ["all cores", "one core"])
@pytest.mark.heavy
def test_an_export_keeps_to_its_cores_and_works_after_a_fork(trained, tmp_path, cores):
    assert run_script(AFTER_A_FORK, trained, cores, cwd=tmp_path).stdout.split() == ["True", "True"]


@pytest.mark.heavy
def test_after_a_fork_a_run_says_why_it_cannot_answer(trained, tmp_path):
    said = run_script(AFTER_A_FORK, Path(trained).parents[1], "all cores", cwd=tmp_path).stdout.splitlines()
    assert len(said) == 2 and all("forked after TensorFlow had started" in line for line in said)


@pytest.mark.parametrize("is_export", [True, False])
def test_cancelled_work_stops_between_batches(trained, is_export):
    model, texts = experiments.load(trained if is_export else Path(trained).parents[1]), ["a " * 100] * 200
    checks = itertools.count()
    with (
        cancellation.cancelled_when(lambda: next(checks) == len(texts) + 3),
        pytest.raises(Cancelled) as stop,
    ):
        model.predict(texts)
    assert "map_in_threads" in [entry.name for entry in stop.traceback]


@pytest.mark.parametrize("settings", [[], ["trainer.xla=true"]])
def test_a_run_answers_without_preparing_files(trained, monkeypatch, settings):
    monkeypatch.delattr("experiments.features.cache.features_of")
    answers = experiments.load(Path(trained).parents[1], *settings).predict(TEXTS)
    for answer, exported in zip(answers, experiments.load(trained).predict(TEXTS), strict=True):
        assert answer["probabilities"] == pytest.approx(exported["probabilities"], abs=1e-5)


def test_another_host_brings_a_warning(trained, private_network, tmp_path):
    process = start_command(
        "mode=serve", f"run={trained}", "host=0.0.0.0", cwd=tmp_path, prefix=private_network
    )
    try:
        assert "no authentication" in process.stderr.readline()
    finally:
        process.kill()


def test_requests_share_batches_and_a_full_queue_refuses(monkeypatch):
    monkeypatch.setattr(batching, "MAX_WAITING_INPUTS", 4)
    batches = []

    def predict(inputs):
        batches.append(inputs)
        if "bad" in inputs:
            raise UserError("bad")
        return [each.upper() for each in inputs]

    async def ask():
        batcher = Batcher(predict)
        requests = [["a"], ["bad"], ["b", "c"]]
        answers = [batcher.submit(inputs, 1) for inputs in requests]
        with pytest.raises(QueueFull):
            batcher.submit(["d"], 1)
        answers.append(batcher.submit(["large"], 100_000))  # it does not queue behind those
        return await asyncio.gather(*answers, return_exceptions=True)

    first, bad, third, large = asyncio.run(ask())
    assert (first, type(bad), third, large) == (["A"], UserError, ["B", "C"], ["LARGE"])
    assert ["a", "bad", "b", "c"] in batches


def ask_labels(client, expected):
    assert {each.label for each in client.text_classification(TEXTS[0])} == set(expected["labels"])
    found = {each.label: each.score for each in client.text_classification(TEXTS[0], top_k=99)}
    assert found == pytest.approx(expected["probabilities"], abs=1e-5)


def ask_score(client, expected):
    assert client.text_classification(TEXTS[0])[0].score == pytest.approx(expected["score"], abs=1e-4)


def ask_entities(client, expected):
    found = [
        (each.entity_group, each.word, each.start, each.end) for each in client.token_classification(TEXTS[1])
    ]
    assert found and found == [
        (each["type"], each["text"], each["start"], each["end"]) for each in expected["entities"]
    ]


def ask_question(client, expected):
    found = client.question_answering(*TEXTS[:2])
    assert found.answer == expected.get("answer", expected.get("short_answer_text")) != ""
    assert (found.start, found.end) == (expected["start"], expected["end"])


def ask_translation(client, expected):
    assert client.translation(TEXTS[0]).translation_text == expected["translation"] != ""


TASKS = {
    "task=classify task.kind=multilabel task.thresholds=tuned": (TEXTS[0], ask_labels),
    "task=classify task.kind=regression": (TEXTS[0], ask_score),
    "task=ner": (TEXTS[1], ask_entities),
    "task=squad": (tuple(TEXTS[:2]), ask_question),
    "task=nq data.train={asked} data.eval={asked}": (tuple(TEXTS[:2]), ask_question),
    "task=translate model=transformer_tiny model.source=null model.layers=1 task.max_length=16": (
        TEXTS[0],
        ask_translation,
    ),
}


@pytest.mark.heavy
@pytest.mark.parametrize("settings", TASKS)
def test_the_hubs_client_gets_what_predict_gives_from_a_run(settings, run, tmp_path):
    given, ask = TASKS[settings]
    asked = tmp_path / "asked.jsonl"  # NQ's threshold declines no validation row that has an answer
    asked.write_text(json.dumps({"question": TEXTS[0], "context": TEXTS[1], "answer": "Lisbon"}))
    data = [] if "data." in settings else ["data=sample"]
    folder = run(settings.format(asked=asked), *data, "trainer.steps=1").run
    with served(folder) as (address, _):
        ask(InferenceClient(address), experiments.load(folder).predict([given])[0])
