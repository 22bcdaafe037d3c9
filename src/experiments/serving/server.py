"""Loads the model, listens, and stops once the requests that it has are answered."""

import ipaddress
import socket
from collections.abc import Sequence
from typing import Any

import fastapi
import uvicorn

from experiments.config.schema import Config
from experiments.core import storage
from experiments.core.console import log
from experiments.core.errors import UserError
from experiments.core.signals import deferred_signals
from experiments.datasets.reader import columns_of
from experiments.inference.predictor import Predictor
from experiments.pages.page import filled
from experiments.serving import inference_api, routes
from experiments.tasks.protocols import Prediction

HOST = "127.0.0.1"
PORT = 8000
SECONDS_TO_FINISH = 60


def serve(config: Config) -> None:
    with _listening(config.host or HOST, PORT if config.port is None else config.port) as listener:
        app = application(Predictor(config))
        address, port = listener.getsockname()[:2]
        if not ipaddress.ip_address(address).is_loopback:
            log.warning("The server has no authentication. Whoever reaches %s can use the model.", address)
        settings = uvicorn.Config(
            app, log_level="warning", access_log=False, timeout_graceful_shutdown=SECONDS_TO_FINISH
        )
        with deferred_signals() as stop_requested:  # uvicorn raises its signal again when it has finished
            log.info("Serving on http://%s:%d/", f"[{address}]" if ":" in address else address, port)
            server = uvicorn.Server(settings)
            server.should_exit = stop_requested.is_set()
            server.run([listener])
    log.info("The server has stopped.")


def _listening(host: str, port: int) -> socket.socket:
    """Before the model is loaded, so that a port in use is reported at once."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise UserError(
            f"Cannot listen on {host}:{port}: {cause}. Choose another, or port=0 for any."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def application(predictor: Predictor) -> fastapi.FastAPI:
    config = predictor.config
    predictor.engine.load()
    columns = columns_of(predictor.task.reader)

    def predict(inputs: Sequence[Any]) -> list[Prediction]:
        return predictor.predict(inputs, promptly=True)

    fields = [header for column in columns for header in column.parts or column.headers[:1]]
    predict([dict.fromkeys(fields, "A first text.")])  # traces the model, and finds what it cannot do
    dialect = inference_api.dialect_for(predictor.fitted.serving)
    page = filled(
        "try.html",
        title=f"Try {storage.name(config.run or config.model.source or 'the model')}",
        fields=fields,
        shown_as=dialect.shown_as,
        takes_pages=any("page" in column.headers for column in columns[1:]),
    )
    return routes.application(predict, dialect, page)
