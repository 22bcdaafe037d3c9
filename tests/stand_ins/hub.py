"""The part of the Hugging Face Hub's HTTP interface that downloads a model, on loopback."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c0ffee".ljust(40, "0")
REQUEST = re.compile(r"(?:/api/models)?/(\w+/\w+)/(resolve|tree)/(\w+)/?([^?]*)")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append(self.path)
        if not (parts := REQUEST.match(self.path)):
            return self.answer(404)
        name, kind, revision, file = parts.groups()
        has_token = "Authorization" in self.headers
        if hub.failure:
            return self.answer(hub.failure)
        if name == "acme/gated":
            return self.answer(403 if has_token else 401, error="GatedRepo")
        if name not in hub.models:  # as for a private one
            return self.answer(404 if has_token else 401, error="RepoNotFound")
        if revision not in ("main", COMMIT):
            return self.answer(404, error="RevisionNotFound")
        folder = hub.models[name]
        if kind == "tree":
            paths = [str(path.relative_to(folder)) for path in folder.rglob("*.*")]
            listing = [{"type": "file", "path": path, "size": 1, "oid": COMMIT} for path in paths]
            return self.answer(200, json.dumps(listing).encode())
        if not (folder / file).is_file():
            return self.answer(404, error="EntryNotFound")
        return self.answer(200, (folder / file).read_bytes())

    do_HEAD = do_GET

    def answer(self, status, body=b"", error=None):
        self.send_response(status)
        found = {"X-Repo-Commit": COMMIT, "ETag": f'"{hashlib.sha1(body).hexdigest()}"'}
        headers = found if status == 200 else {"X-Error-Code": error} if error else {}
        for name, value in {"Content-Length": str(len(body)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@contextmanager
def hub_server():
    """Its `models` are folders by their ids. With `failure`, it answers every request with that status."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.models, server.requests, server.failure = {}, [], None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
