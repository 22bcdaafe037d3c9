"""A server in a process of its own, through the real command."""

import json
import re
import urllib.error
import urllib.request
from contextlib import contextmanager

from support import finish, start_command


@contextmanager
def served(folder, *more, **options):
    """Its address and its process. At the end, SIGTERM must stop it cleanly."""
    process = start_command("mode=serve", f"run={folder}", "port=0", *more, cwd=folder, **options)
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


def post(address, body):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    try:
        with urllib.request.urlopen(urllib.request.Request(address, content), timeout=100) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)
