"""MLflow's UI on the current store, as one light process on the loopback address."""

import json
import logging
import os
import sys

from fsqa.errors import InputError, redact
from fsqa.processes import HOST, bound_socket
from fsqa.tracking import store
from fsqa.tracking.runs import WINNER, Run, safe_key

log = logging.getLogger(__name__)

_VIEW = "trials"


def link(page: str, port: int = 5000) -> str:
    """A page's address. Without its query, the UI opens in a mode that hides the registry."""
    root = (
        redact(store.tracking_uri()).rstrip("/") if store.is_server() else f"http://{HOST}:{port}"
    )
    return f"{root}/#/{page}?workflowType=machine_learning"


def save_view(experiment: str, metrics: list[str], params: list[str], *, ascending: bool) -> None:
    """A table of the trials, ranked by the first metric. The UI's own shows no score at all."""
    columns = [*(f"metrics.`{safe_key(m)}`" for m in metrics), *(f"params.`{p}`" for p in params)]
    view = {"selectedColumns": [*columns, f"tags.`{WINNER}`"], "orderByKey": columns[0]}
    tag = f"mlflow.sharedViewState.{_VIEW}", json.dumps(view | {"orderByAsc": ascending})
    store.client().set_experiment_tag(store.experiment_id(experiment), *tag)


def trials_link(study_run: Run) -> str:
    page = f"experiments/{study_run.fetch().info.experiment_id}/runs"
    return f"{link(page)}&viewStateShareKey={_VIEW}"


def serve_ui(port: int) -> None:
    """Replaces this process with the server, so that nothing is left behind when it is stopped."""
    if store.is_server():
        raise InputError("MLFLOW_TRACKING_URI names a server, which is the UI: open that address")
    store.client()
    bound_socket(port).close()
    log.info("in a few seconds, open %s", link("experiments", port))
    settings = {
        "MLFLOW_BACKEND_STORE_URI": store.tracking_uri(),
        "MLFLOW_REGISTRY_STORE_URI": store.registry_uri(),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        "PYTHONWARNINGS": "ignore",
        "PYTHONSAFEPATH": "1",
        # Otherwise the server fetches a catalogue of hosted models.
        "MLFLOW_MODEL_CATALOG_URI": "",
    }
    options = ["--host", HOST, "--port", str(port), "--workers", "1"]
    options += ["--uvicorn-opts", "--no-access-log"]
    os.execve(
        sys.executable, [sys.executable, "-m", "mlflow", "server", *options], os.environ | settings
    )
