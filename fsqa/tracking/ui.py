"""MLflow's UI on the current store, as one light process on the loopback address."""

import json
import logging
import os
import sys
from collections.abc import Sequence

from fsqa.errors import InputError, redact
from fsqa.processes import HOST, bound_socket
from fsqa.tracking import store
from fsqa.tracking.runs import CAUSE, REPEAT, WINNER, Run, safe_key

log = logging.getLogger(__name__)

_VIEW = "trials"
_VIEW_TAG = f"mlflow.sharedViewState.{_VIEW}"


def link(page: str, port: int = 5000) -> str:
    """A page's address. Without its query, the UI opens in a mode that hides the registry."""
    root = (
        redact(store.tracking_uri()).rstrip("/") if store.is_server() else f"http://{HOST}:{port}"
    )
    return f"{root}/#/{page}?workflowType=machine_learning"


def save_view(
    study: Run, metrics: list[str], params: list[str], winners: Sequence[str], *, ascending: bool
) -> None:
    """A table of the trials, ranked by the first metric. The UI's own shows no score at all."""
    columns = [*(f"metrics.`{safe_key(m)}`" for m in metrics), *(f"params.`{p}`" for p in params)]
    state = {
        "selectedColumns": [*columns, f"tags.`{WINNER}`", f"tags.`{CAUSE}`"],
        "orderByKey": columns[0],
        "orderByAsc": ascending,
        # The UI would put the later of two equal trials first, and the earlier one wins.
        "runsPinned": list(winners),
        "searchFilter": f"tags.`{REPEAT}` IS NULL",
    }
    info = study.fetch().info
    view = {"name": _VIEW, "createdAt": info.start_time, "state": json.dumps(state)}
    store.client().set_experiment_tag(info.experiment_id, _VIEW_TAG, json.dumps(view))


def trials_link(experiment_id: str, port: int = 5000) -> str:
    return f"{link(f'experiments/{experiment_id}/runs', port)}&viewStateShareKey={_VIEW}"


def serve_ui(port: int) -> None:
    """Replaces this process with the server, so that nothing is left behind when it is stopped."""
    if store.is_server():
        raise InputError("MLFLOW_TRACKING_URI names a server, which is the UI: open that address")
    experiments = store.every(store.client().search_experiments)
    bound_socket(port).close()
    log.info("in a few seconds, open any of these:")
    for one in experiments:
        if _VIEW_TAG in one.tags:
            log.info("  the study %s: %s", one.name, trials_link(one.experiment_id, port))
        elif one.experiment_id != "0":
            log.info("  %s: %s", one.name, link(f"experiments/{one.experiment_id}/runs", port))
    log.info("  the models: %s", link("models", port))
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
