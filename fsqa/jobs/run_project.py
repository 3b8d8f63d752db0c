"""One run of a registered project, through `mlflow.projects`."""

import logging
import subprocess
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import fsqa
from fsqa import folders
from fsqa.errors import FsqaError, redact
from fsqa.jobs.context import Context
from fsqa.tracking import store
from fsqa.tracking.catalog import find_project
from fsqa.tracking.project import OWN, Project
from fsqa.tracking.project_process import project_process
from fsqa.tracking.runs import Run

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25


def run_project(
    name: str, entry_point: str, params: Mapping[str, Any], env_manager: str | None = None
) -> dict[str, Any]:
    """fsqa's own entry points run in this process."""
    project = find_project(name)
    project.parameters(entry_point)
    if name == OWN:
        return getattr(fsqa, entry_point.replace("-", "_"))(**params)
    given = {k: project.coerce(entry_point, k, v, f"-P {k}", Path()) for k, v in params.items()}
    project.require_complete(entry_point, set(given))
    return launch(project, entry_point, given, env_manager, Context()).summary()


def launch(
    project: Project,
    entry_point: str,
    given: Mapping[str, Any],
    env_manager: str | None,
    context: Context,
    poll: Callable[[Run, bool], None] = lambda run, ended: None,
) -> Run:
    """`poll` is called while the project runs and once it has ended. It may raise to stop it."""
    declared = project.parameters(entry_point)
    params = {name: parameter["default"] for name, parameter in declared.items()} | dict(given)
    config: dict[str, Any] = {
        "entry_point": entry_point,
        "params": params,
        "project": asdict(project),
    }
    config["env_manager"] = env_manager or project.env_manager
    tags = {"mlflow.source.name": project.uri, "mlflow.source.type": "PROJECT"}
    tags |= {"mlflow.source.git.commit": project.commit} if project.commit else {}
    paths = {k: str(folders.locate(Path(v))) for k, v in given.items() if _is_local(declared[k], v)}
    level = logging.DEBUG if context.is_trial else logging.INFO

    with (
        context.running(f"{project.name} {entry_point}", config, tags) as run,
        TemporaryDirectory() as scratch,
    ):
        arguments = {
            "uri": str(project.folder),
            "entry_point": entry_point,
            "parameters": {name: str(value) for name, value in (params | paths).items()},
            "run_id": run.id,
            "experiment_id": run.fetch().info.experiment_id,
            "env_manager": config["env_manager"],
        }
        output = Path(scratch, "output.log")
        try:
            with (
                output.open("wb") as sink,
                output.open(errors="replace") as said,
                project_process(arguments, store.tracking_uri(), sink) as process,
            ):
                status = None
                while status is None:
                    with suppress(subprocess.TimeoutExpired):
                        status = process.wait(_POLL_SECONDS)
                    if news := said.read().rstrip():
                        log.log(level, "%s", news)
                    if not status:
                        poll(run, status == 0)
        finally:
            run.log_text("output.log", text := redact(output.read_text(errors="replace")))
        if status:
            last_words = text.strip().rpartition("\n")[2] or "it printed nothing"
            raise FsqaError(f"the project failed: {last_words}")
    return run


def _is_local(parameter: Mapping[str, Any], value: Any) -> bool:
    return parameter["type"] == "path" and Path(str(value)).is_absolute()
