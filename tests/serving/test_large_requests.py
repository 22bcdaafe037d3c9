"""A request that takes long, on a stand-in for the model that works until it is told to stop."""

import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from experiments.core import cancellation
from experiments.serving import server as server_module

from server_client import post, serving
from support import wait_until

LARGEST = json.dumps({"inputs": "x" * 7_999_900}).encode()


class SlowModel:
    def __init__(self):
        self.began, self.may_finish, self.ended = threading.Event(), threading.Event(), threading.Event()

    def __call__(self, inputs):
        if len(inputs[0]) > 2**20:
            self.began.set()
            try:
                while not self.may_finish.wait(0.01):
                    cancellation.check()
            finally:
                self.ended.set()
        return [{"length": len(text)} for text in inputs]


@pytest.fixture
def slow():
    model = SlowModel()
    with serving(model) as (address, server):
        yield model, address, server
        model.may_finish.set()


def sent(address, body, length=None):
    connection = socket.create_connection(("127.0.0.1", urlsplit(address).port), timeout=60)
    head = b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % (length or len(body))
    connection.sendall(head + body)
    return connection


def test_smaller_requests_pass_a_large_one_which_ends_when_its_client_leaves(slow):
    model, address, _ = slow
    with sent(address, LARGEST):
        assert model.began.wait(30)
        for length in (10, 10_000, 500_000):
            assert post(address, {"inputs": "x" * length}) == (200, {"length": length})
        assert not model.ended.is_set()
    assert model.ended.wait(30)
    model.may_finish.set()
    assert post(address, LARGEST) == (200, {"length": 7_999_900})


def test_stopping_waits_for_the_model_and_not_for_a_stalled_client(slow, monkeypatch):
    monkeypatch.setattr(server_module, "STALLED_SECONDS", 0.2)
    model, address, server = slow
    with ThreadPoolExecutor() as pool, sent(address, b"{", length=100):
        answer = pool.submit(post, address, LARGEST)
        assert model.began.wait(30)
        server.should_exit = True
        time.sleep(0.8)
        model.may_finish.set()
        assert answer.result() == (200, {"length": 7_999_900})
        wait_until(lambda: server.force_exit, seconds=30)
