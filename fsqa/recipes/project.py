"""An entry point of any MLflow project as a recipe. Each run is a process of its own."""

import json
import logging
import math
import re
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from fsqa import folders, interrupts
from fsqa.data.examples import digest
from fsqa.data.files import file_digest
from fsqa.errors import FsqaError, InputError, Pruned, redact, require_known, require_no_secret
from fsqa.projects.catalog import find_project
from fsqa.projects.launcher import project_process
from fsqa.projects.mlproject import OWN, Project
from fsqa.projects.snapshot import files_digest, files_under, returning_outputs
from fsqa.recipes import run_recipe
from fsqa.recipes.execution import Config, Prepared, Recipe, Result, Step, Trial, execute
from fsqa.tracking import store
from fsqa.tracking.runs import Run

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
# A trial that is to be pruned has this long to turn out to be finishing anyway.
_GRACE_SECONDS = 2


def run_project(
    name: str, entry_point: str, params: Mapping[str, Any], env_manager: str | None = None
) -> dict[str, Any]:
    """Runs a registered project's entry point, and gives the run's id, parameters and metrics."""
    if name == OWN:
        return run_recipe(entry_point, dict(params))
    recipe = ProjectRecipe(find_project(name), entry_point, env_manager)
    given = {k: recipe.coerce(k, v, f"-P {k}", Path()) for k, v in params.items()}
    return execute(recipe, recipe.prepare(recipe.parse(given))).run.summary()


class ProjectRecipe(Recipe[Config]):
    def __init__(self, project: Project, entry_point: str, env_manager: str | None) -> None:
        require_known("entry_point", entry_point, project.entry_points)
        self.project, self.name = project, entry_point
        self._declared, self._env_manager = project.entry_points[entry_point], env_manager
        self.defaults = {name: parameter["default"] for name, parameter in self._declared.items()}

    def coerce(self, name: str, value: Any, place: str, root: Path) -> Any:
        """A value in its parameter's type, which `mlflow run` does not check."""
        require_known(place, name, self._declared)
        try:
            require_no_secret(str(value), "have the project read it from an environment variable")
        except ValueError as error:
            raise InputError(f"{place}: {error}") from None
        kind = self._declared[name]["type"]
        if value is None or isinstance(value, list | dict):  # A command line has only text.
            value = json.dumps(value, ensure_ascii=False)
        if kind == "path" and "://" not in str(value):
            path = (root / Path(str(value)).expanduser()).absolute()
            if not folders.locate(path).exists():
                raise InputError(f"{place}: no such file or folder: {path}")
            return str(path)
        if kind not in ("float", "int"):
            return value
        try:
            number = float(str(value))
        except ValueError:
            number = math.nan
        if not math.isfinite(number) or (kind == "int" and not number.is_integer()):
            raise InputError(
                f"{place}: must be {'a whole' if kind == 'int' else 'a'} number, not {value!r}"
            )
        # MLproject has no integer type of its own, so a "float" written as 3 stays 3.
        is_whole = kind == "int" or str(value).lstrip("-").replace("_", "").isdecimal()
        return int(number) if is_whole else number

    def parse(self, values: Config, source: str = "", key: str = "") -> Config:
        if missing := [name for name, value in (self.defaults | values).items() if value is None]:
            raise InputError(f"params.{missing[0]}: has no default, so it needs a value")
        return values

    def prepare(self, params: Config) -> Prepared[Config]:
        project = self.project
        config: Config = {"entry_point": self.name, "params": self.defaults | params}
        config |= {
            "project": asdict(project),
            "env_manager": self._env_manager or project.env_manager,
        }
        tags = {"mlflow.source.name": project.uri, "mlflow.source.type": "PROJECT"}
        tags |= {"mlflow.source.git.commit": project.commit} if project.commit else {}
        return Prepared(params, f"{project.name} {self.name}", tags, config)

    def run(self, prepared: Prepared[Config], run: Run, trial: Trial | None) -> Result:
        values = prepared.config["params"] | self._paths(prepared.params)
        arguments = {
            "uri": str(self.project.folder),
            "entry_point": self.name,
            "parameters": {name: str(value) for name, value in values.items()},
            "run_id": run.id,
            "experiment_id": run.fetch().info.experiment_id,
            "env_manager": prepared.config["env_manager"],
        }
        follower = _Follower(run, trial) if trial and trial.metric else None
        with NamedTemporaryFile() as sink, Path(sink.name).open(errors="replace") as output:
            try:
                with (
                    returning_outputs(self.project.folder),
                    project_process(arguments, store.tracking_uri(), sink) as process,
                ):
                    status = None
                    while status is None:
                        interrupts.check()
                        with suppress(subprocess.TimeoutExpired):
                            status = process.wait(_POLL_SECONDS)
                        if news := output.read().rstrip():
                            log.log(logging.DEBUG if trial else logging.INFO, "%s", news)
                        if follower and not status:
                            follower.poll(ended=status == 0)
            finally:
                output.seek(0)
                run.log_text("output.log", text := redact(output.read()))
        if status:
            raise FsqaError(f"the project failed: {_cause(text) or 'it printed nothing'}")
        return Result(run)

    def fingerprint(self, params: Config) -> dict[str, Any]:
        values = self.defaults | params | self.data_digests(params)
        # Without a commit, only the source can say whether the code is the same.
        files = () if self.project.commit else files_under(self.project.folder)
        code = [file_digest(f) for f in files if f.suffix == ".py" or f.name == "MLproject"]
        version = self.project.commit or digest(code)
        return {f"params.{k}": v for k, v in values.items()} | {"project version": version}

    def data_digests(self, params: Config) -> dict[str, str]:
        return {name: files_digest(path) for name, path in self._paths(params).items()}

    def local_files(self, params: Config) -> dict[Path, list[Path]]:
        return {p: files_under(p) for p in [self.project.folder, *self._paths(params).values()]}

    def _paths(self, params: Config) -> dict[str, Path]:
        """Where each parameter that names a local file or folder is on this machine."""
        paths = {k: Path(str(v)) for k, v in params.items() if self._declared[k]["type"] == "path"}
        return {name: folders.locate(path) for name, path in paths.items() if path.is_absolute()}


class _Follower:
    """Reads a running project's objective from MLflow, and reports each new step to the study."""

    def __init__(self, run: Run, trial: Trial) -> None:
        self._run, self._trial = run, trial
        self.curve: dict[int, float] = {}
        self._prune_since: float | None = None

    def poll(self, *, ended: bool) -> None:
        metric, known = self._trial.metric, self.curve
        self.curve = self._run.history(metric)
        for step in sorted(self.curve.keys() - known.keys()):
            if not math.isfinite(value := self.curve[step]):
                raise FsqaError(f"{metric} is {value} at step {step}")
            prune = self._trial.report(Step(step, value))
            self._prune_since = (self._prune_since or time.monotonic()) if prune else None
        if ended and not self.curve:
            logged = ", ".join(self._run.fetch().data.metrics) or "nothing"
            raise FsqaError(f"the project did not log {metric}; it logged {logged}")
        is_overdue = self._prune_since and time.monotonic() - self._prune_since > _GRACE_SECONDS
        if is_overdue and not ended:
            raise Pruned(f"pruned after step {max(self.curve)}")


def _cause(output: str) -> str:
    """All that follows the frames of the last traceback, or else the last line."""
    _, found, end = output.strip().rpartition("Traceback (most recent call last):")
    return re.sub(r"\A(\n[ |].*)*", "", end).strip() if found else end.rpartition("\n")[2]
