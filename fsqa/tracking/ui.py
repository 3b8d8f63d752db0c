"""MLflow's UI on the current store, as one light process on the loopback address."""

import logging
import os
import sys

from fsqa.errors import InputError, redact
from fsqa.loopback import HOST, bound_socket
from fsqa.tracking import store

log = logging.getLogger(__name__)


def link(page: str, port: int = 5000) -> str:
    """Without the query, the UI opens in a mode that hides the registry."""
    root = (
        redact(store.tracking_uri()).rstrip("/") if store.is_server() else f"http://{HOST}:{port}"
    )
    return f"{root}/#/{page}?workflowType=machine_learning"


def serve_ui(port: int) -> None:
    """Replaces this process with the server, so that nothing is left behind when it is stopped."""
    if store.is_server():
        raise InputError("MLFLOW_TRACKING_URI names a server, which is the UI: open that address")
    store.client()
    bound_socket(port).close()
    log.info("in a few seconds, open %s", link("experiments", port))
    settings = {
        "MLFLOW_BACKEND_STORE_URI": store.tracking_uri(),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        # Otherwise the server fetches a catalogue of hosted models.
        "MLFLOW_MODEL_CATALOG_URI": "",
    }
    options = ["--host", HOST, "--port", str(port), "--workers", "1"]
    os.execve(
        sys.executable, [sys.executable, "-m", "mlflow", "server", *options], os.environ | settings
    )
