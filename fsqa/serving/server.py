"""A model over HTTP, on the loopback address."""

import json
import logging
from pathlib import Path
from typing import Any

import anyio
import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from fsqa.data.records import as_rows
from fsqa.errors import InputError, describe
from fsqa.models import Model
from fsqa.params import Gate
from fsqa.processes import HOST, bound_socket
from fsqa.serving.evaluate import load_model
from fsqa.serving.requests import answer_requests

log = logging.getLogger(__name__)

BODY_BYTES = 32 * 2**20


def serve_model(
    model: str | Path,
    port: int = 8000,
    gate: Gate | None = None,
    *,
    abstain: bool | None = None,
    device: str | None = None,
    precision: str | None = None,
) -> None:
    """Answers POST /invocations on 127.0.0.1 until it is interrupted. See `load_model`."""
    with bound_socket(port) as socket:
        app = application(
            load_model(model, gate, abstain=abstain, device=device, precision=precision)
        )
        socket.listen()
        log.info("serving %s at http://%s:%d/invocations", model, *socket.getsockname())
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([socket])


def application(model: Model) -> Starlette:
    # The model fills every core by itself, so requests take turns.
    turn = anyio.CapacityLimiter(1)

    async def invoke(request: Request) -> JSONResponse:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > BODY_BYTES:
                return JSONResponse({"error": f"the body is over {BODY_BYTES:,} bytes"}, 413)
        try:
            rows = _requests(body)
            rows = await anyio.to_thread.run_sync(answer_requests, model, rows, limiter=turn)
        except InputError as error:
            return JSONResponse({"error": str(error)}, 400)
        except Exception as error:
            log.warning("a request failed: %s", describe(error))
            return JSONResponse({"error": describe(error)}, 500)
        return JSONResponse({"predictions": rows})

    async def health(request: Request) -> JSONResponse:
        return JSONResponse({"status": "ok"})

    routes = [Route("/invocations", invoke, methods=["POST"])]
    routes += [Route(path, health) for path in ("/ping", "/health")]
    # Otherwise any web page could reach it, through a name that resolves to this machine.
    hosts = Middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"])
    return Starlette(routes=routes, middleware=[hosts])


def _requests(body: bytearray) -> list[Any]:
    """One row, a list of rows, or any of the JSON forms that `mlflow models serve` takes."""
    try:
        value = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the body is not valid JSON: {error}") from None
    for wrapper in ("dataframe_records", "dataframe_split", "instances", "inputs"):
        if isinstance(value, dict) and wrapper in value:
            value = value[wrapper]
    try:
        rows = as_rows(value)
    except ValueError as error:
        raise InputError(str(error)) from None
    return rows if isinstance(rows, list) else [rows]
