"""A server through the real command, or around a function that stands in for the model."""

import json
import re
import socket
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager

import uvicorn

from experiments.serving import inference_api, routes
from experiments.serving.server import Server

from support import finish, start_command


@contextmanager
def served(folder, *more, **options):
    """Its address and its process. At the end, SIGTERM must stop it cleanly."""
    with served_by("mode=serve", f"run={folder}", *more, cwd=folder, **options) as address_and_process:
        yield address_and_process


@contextmanager
def served_by(*command, **options):
    process = start_command(*command, "port=0", **options)
    try:
        lines = []
        while not (found := re.search(r"Serving on (\S+)", "".join(lines[-1:]))):
            lines.append(process.stderr.readline())
            assert lines[-1], lines
        yield found[1], process
        process.terminate()
        assert "Traceback" not in finish(process).stderr
    finally:
        process.kill()


@contextmanager
def serving(predict, dialect=inference_api.PLAIN, page=""):
    """The address and the server, which runs in a thread."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = Server(uvicorn.Config(routes.application(predict, dialect, page), log_config=None))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/", server
        finally:
            server.should_exit = True
            thread.join()


def post(address, body):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    try:
        with urllib.request.urlopen(urllib.request.Request(address, content), timeout=100) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)
