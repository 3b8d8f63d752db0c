"""Tracked sweeps that turn a few labelled questions per domain into a small reader."""

import os
from importlib import import_module
from typing import Any

__version__ = "0.1.1"

# The libraries read these when they are imported, and child processes inherit them.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# The Python interface. Each name is imported when first used, so that help is instant.
_HOMES = {
    "augment": "jobs.entry_points",
    "train_expert": "jobs.entry_points",
    "train_smart": "jobs.entry_points",
    "compose_moe": "jobs.entry_points",
    "evaluate": "jobs.use",
    "predict": "jobs.predict",
    "stream_predictions": "jobs.predict",
    "save_predictions": "jobs.predict",
    "load_model": "jobs.use",
    "register_model": "jobs.promote",
    "promote_model": "jobs.promote",
    "rollback_model": "jobs.promote",
    "list_models": "tracking.registry",
    "export_model": "jobs.export",
    "serve_model": "jobs.serve",
    "check_data": "data.check",
    "run_study": "sweep.study",
    "show_study": "sweep.results",
    "list_studies": "sweep.results",
    "report_study": "sweep.report",
    "export_study": "sweep.ledger",
    "init_study": "sweep.spec",
    "list_runs": "tracking.history",
    "show_run": "tracking.history",
    "compare_runs": "tracking.history",
    "reproduce_run": "jobs.reproduce",
    "find_garbage": "tracking.garbage",
    "register_project": "tracking.catalog",
    "list_projects": "tracking.catalog",
    "show_project": "tracking.catalog",
    "remove_project": "tracking.catalog",
    "run_project": "jobs.run_project",
    "Example": "data.examples",
    "TextExample": "data.texts",
    "FsqaError": "errors",
    "InputError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fsqa' has no attribute {name!r}")
    return getattr(import_module(f"fsqa.{_HOMES[name]}"), name)
