"""A model over HTTP, on the loopback address."""

import asyncio
import json
import logging
from pathlib import Path
from typing import Any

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
from fsqa.serving.batching import Batcher
from fsqa.serving.evaluate import open_model
from fsqa.serving.requests import read_requests

log = logging.getLogger(__name__)

BODY_BYTES = 32 * 2**20
MOST_ROWS, MOST_CHARACTERS = 5_000, 2_000_000
# Otherwise any web page could reach it, through a name that resolves to this machine.
_HOSTS = [HOST, "localhost"]
_WRAPPERS = ("dataframe_records", "dataframe_split", "instances", "inputs")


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
        app = _foreign_application(str(model)) or application(
            open_model(model, gate, abstain=abstain, device=device, precision=precision)
        )
        socket.listen()
        log.info("serving %s at http://%s:%d/invocations", model, *socket.getsockname())
        # When it stops, the requests that are still running are dropped.
        config = uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1)
        uvicorn.Server(config).run([socket])


def _foreign_application(name: str) -> Any:
    """MLflow's own server, for a registered model that another library logged."""
    if not name.startswith("models:/"):
        return None
    import mlflow.pyfunc  # It is slow to load.
    from mlflow.pyfunc import scoring_server

    from fsqa.tracking import store, weights

    if not weights.is_foreign_version(version := weights.find_version(name)):
        return None
    with store.as_default():
        app = scoring_server.init(mlflow.pyfunc.load_model(str(version.source)))
    return TrustedHostMiddleware(app, _HOSTS)


def application(model: Model) -> Starlette:
    # A small request waits for a large one's micro-batch, which on a CPU can take seconds.
    model.encoder.packer.budget //= 4
    answers = Batcher(model)

    async def invoke(request: Request) -> JSONResponse:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > BODY_BYTES:
                return JSONResponse({"error": f"the body is over {BODY_BYTES:,} bytes"}, 413)
        try:
            rows, params = _requests(body)
            texts = (v for row in rows if isinstance(row, dict) for v in row.values())
            characters = sum(len(text) for text in texts if isinstance(text, str))
            if len(rows) > MOST_ROWS or characters > MOST_CHARACTERS:
                limit = f"{MOST_ROWS:,} rows and {MOST_CHARACTERS:,} characters of text"
                return JSONResponse({"error": f"a request may hold {limit}; send it in parts"}, 413)
            work = asyncio.create_task(answers.get(read_requests(model, rows, params), characters))
            # With the body read, the only message left is that the client has gone.
            gone = asyncio.ensure_future(request.receive())
            try:
                await asyncio.wait([work, gone], return_when=asyncio.FIRST_COMPLETED)
            finally:
                gone.cancel()
                dropped = work.cancel()
            if dropped:
                return JSONResponse({"error": "the client left"}, 499)
            rows = work.result()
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
    hosts = Middleware(TrustedHostMiddleware, allowed_hosts=_HOSTS)
    return Starlette(routes=routes, middleware=[hosts])


def _requests(body: bytearray) -> tuple[list[Any], dict[str, Any]]:
    """The rows and params of one row, a list, or any JSON that `mlflow models serve` takes."""
    try:
        value = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the body is not valid JSON: {error}") from None
    params: dict[str, Any] = {}
    if isinstance(value, dict):
        if not isinstance(params := value.pop("params", None) or {}, dict):
            raise InputError('params: expected an object, such as {"top_k": 3}')
        if wrapper := next((name for name in _WRAPPERS if name in value), None):
            value, params = value.pop(wrapper), params | value
    try:
        rows = as_rows(value)
    except ValueError as error:
        raise InputError(str(error)) from None
    return rows if isinstance(rows, list) else [rows], params
