"""What the server answers at each address."""

from collections.abc import Callable, Sequence
from typing import Any

import fastapi
import pydantic
from fastapi.responses import HTMLResponse, JSONResponse
from starlette.requests import ClientDisconnect

from experiments.core.errors import UserError
from experiments.core.json_values import Json, JsonObject
from experiments.serving import inference_api
from experiments.serving.batching import Batcher, QueueFull
from experiments.serving.inference_api import Dialect
from experiments.tasks.protocols import Prediction

MAX_BODY_BYTES = 8_000_000
ERRORS: dict[int | str, JsonObject] = {
    413: {"description": f"The body has more than {MAX_BODY_BYTES:,} bytes."},
    422: {"description": "The request is not valid. `error` names the field."},
    503: {"description": "Too many requests are waiting. Try again."},
}


def application(
    predict: Callable[[Sequence[Any]], list[Prediction]], dialect: Dialect, page: str
) -> fastapi.FastAPI:
    # FastAPI's own pages of documentation would load scripts from the network.
    app = fastapi.FastAPI(title="A model served by experiments", docs_url=None, redoc_url=None)
    batcher = Batcher(predict)
    model = inference_api.Request[dialect.parameters]  # type: ignore[name-defined]
    schema = model.model_json_schema()
    body = {
        "required": True,
        "content": {"application/json": {"schema": _inlined(schema, schema.pop("$defs"))}},
    }

    @app.post("/", responses=ERRORS, openapi_extra={"requestBody": body})
    async def answer(request: fastapi.Request) -> JSONResponse:
        """Takes and gives the JSON of Hugging Face's Inference API."""
        try:
            if (content := await _body_within_limit(request)) is None:
                return _error(413, ERRORS[413]["description"], Connection="close")
            given = model.model_validate_json(content)
            inputs = given.inputs if isinstance(given.inputs, list) else [given.inputs]
            return JSONResponse(dialect.response(await batcher.answer(inputs, len(content)), given))
        except pydantic.ValidationError as error:
            return _error(422, _explained(error))
        except UserError as error:
            return _error(422, f"inputs: {error}")
        except QueueFull:
            return _error(503, ERRORS[503]["description"], **{"Retry-After": "1"})
        except ClientDisconnect:
            return _error(400, "The body did not arrive whole.")

    @app.get("/", response_class=HTMLResponse)
    async def try_it() -> str:
        """A page on which to try the model."""
        return page

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    return app


async def _body_within_limit(request: fastapi.Request) -> bytes | None:
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        return None
    content = bytearray()
    async for chunk in request.stream():  # a chunked body states no length
        content += chunk
        if len(content) > MAX_BODY_BYTES:
            return None
    return bytes(content)


def _error(status: int, message: str, **headers: str) -> JSONResponse:
    return JSONResponse({"error": message}, status, headers)


def _explained(error: pydantic.ValidationError) -> str:
    first = error.errors()[0]
    if first["loc"][:1] == ("inputs",) and first["type"] != "missing":
        return (
            "inputs: should be a text, an object of texts, "
            f"or a list of 1 to {inference_api.MAX_INPUTS} of those."
        )
    cause = "this server does not follow it" if first["type"] == "extra_forbidden" else first["msg"]
    return f"{'.'.join(map(str, first['loc']))[:100] or 'The body'}: {cause}."


def _inlined(schema: Json, definitions: JsonObject) -> Json:
    """A schema's references to its own parts would lead nowhere within an OpenAPI description."""
    if isinstance(schema, list):
        return [_inlined(each, definitions) for each in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return definitions[schema["$ref"].rpartition("/")[2]]
    return {key: _inlined(value, definitions) for key, value in schema.items()}
