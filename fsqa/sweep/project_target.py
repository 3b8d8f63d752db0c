"""Sweeping a registered project: a process for each trial, pruned by the metrics that it logs."""

import math
import time
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from fsqa import folders
from fsqa.data.examples import digest
from fsqa.data.files import file_digest
from fsqa.errors import FsqaError, InputError, Stopped
from fsqa.jobs.context import Context
from fsqa.jobs.run_project import launch
from fsqa.jobs.workbench import Workbench
from fsqa.sweep.record import Record
from fsqa.sweep.space import Config
from fsqa.sweep.spec import Spec
from fsqa.sweep.target import ALL, Part, Target, Watch
from fsqa.tracking.project import Project
from fsqa.tracking.runs import Run
from fsqa.tracking.snapshot import files_under, snapshot

# A trial that is to be pruned has this long to turn out to be finishing anyway.
_GRACE_SECONDS = 2


class ProjectTarget(Target):
    def __init__(self, spec: Spec, root: Path, project: Project, began: Record | None) -> None:
        self.project = project
        self.entry_point = spec.entry_point if "entry_point" in spec.model_fields_set else "main"
        self.declared = project.parameters(self.entry_point)
        super().__init__(spec, root)
        if not spec.objective.metric:
            raise InputError("objective.metric: name the metric that the project logs")
        self.metric = spec.objective.metric
        self.require_direction()
        # A script usually saves the model that it ends with.
        self.at = spec.objective.at or (began.at if began else "last")
        self.fixed = {name: p["default"] for name, p in self.declared.items()} | self.given
        own = {"for_each": spec.for_each, "compose": spec.compose, "register": spec.register_as}
        own["promote"] = spec.promote
        for name in filter(own.get, own):
            raise InputError(f"{name}: only fsqa's own entry points have that")

    def coerce(self, name: str, value: Any, place: str) -> Any:
        return self.project.coerce(self.entry_point, name, value, place, self.root)

    def parts(self, probes: list[Config], bench: Workbench) -> list[Part]:
        varied = {name for probe in probes for name in probe}
        self.project.require_complete(self.entry_point, varied | self.given.keys())
        identity = {f"params.{k}": v for k, v in self.fixed.items() if k not in varied}
        for name, path in self._paths(self.given).items():
            identity[f"params.{name}"] = _contents(files_under(folders.locate(path)))
        # Without a commit, only the source can say whether the code is the same.
        source = (
            f
            for f in files_under(self.project.folder)
            if f.suffix == ".py" or f.name == "MLproject"
        )
        return [Part(ALL, identity | {"project version": self.project.commit or _contents(source)})]

    def inputs(self, probes: list[Config], bench: Workbench) -> dict[Path, list[Path]]:
        named = [path for config in [self.given, *probes] for path in self._paths(config).values()]
        return {path: files_under(path) for path in [self.project.folder, *named]}

    def freeze_code(self, key: str) -> Path | None:
        if self.project.commit:  # Its checkout is fsqa's own.
            return None
        copy = snapshot(self.project.folder, key).relative_to(folders.home())
        self.project = replace(self.project, path=str(copy))
        return copy

    def project_entry(self) -> dict[str, Any]:
        return asdict(self.project) | {"path": str(self.project.folder)}

    def run(self, part: str, config: Config, repeat: int, context: Context, watch: Watch) -> Run:
        params = self.given | config
        seen: set[int] = set()
        if repeat and "seed" in self.declared:
            params["seed"] = int((self.fixed | config)["seed"]) + repeat

        condemned: float | None = None

        def poll(run: Run, ended: bool) -> None:
            nonlocal condemned
            history = run.history(self.metric)
            for step in sorted(history.keys() - seen):
                seen.add(step)
                if not math.isfinite(history[step]):
                    raise FsqaError(f"{self.metric} is {history[step]} at step {step}")
                prune = watch(step, history[step], None, None)
                condemned = (condemned or time.monotonic()) if prune else None
            if condemned and not ended and time.monotonic() - condemned > _GRACE_SECONDS:
                raise Stopped(f"pruned after step {max(seen)}")
            if ended and not history:
                logged = ", ".join(run.fetch().data.metrics) or "nothing"
                raise FsqaError(f"the project did not log {self.metric}; it logged {logged}")

        return launch(self.project, self.entry_point, params, self.spec.env_manager, context, poll)

    def _paths(self, config: Config) -> dict[str, Path]:
        paths = {k: Path(str(v)) for k, v in config.items() if self.declared[k]["type"] == "path"}
        return {name: path for name, path in paths.items() if path.is_absolute()}


def _contents(files: Iterable[Path]) -> str:
    return digest([file_digest(file) for file in files])
