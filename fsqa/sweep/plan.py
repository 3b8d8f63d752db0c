"""A study checked against its entry point, its data and its model, before any work starts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from fsqa.errors import InputError
from fsqa.jobs.workbench import Workbench
from fsqa.sweep.project_target import ProjectTarget
from fsqa.sweep.record import Record, read_records
from fsqa.sweep.space import Space, build_space
from fsqa.sweep.spec import Spec, find_study, read_spec
from fsqa.sweep.storage import existing_storage
from fsqa.sweep.target import Part, Target
from fsqa.sweep.trainer_target import TrainerTarget
from fsqa.tracking.catalog import find_project
from fsqa.tracking.project import OWN, Project

DEFAULT_TRIALS = 20


@dataclass(frozen=True)
class Plan:
    spec: Spec
    root: Path
    target: Target
    space: Space
    # One for each search.
    parts: list[Part]
    # What is stored about the study, if it was started before.
    began: Record | None

    @cached_property
    def budget(self) -> int:
        """Trials per search."""
        exhaustive = self.spec.sampler == "grid" or not self.space.axes
        limit = self.spec.trials or (None if exhaustive else DEFAULT_TRIALS)
        return int(min(limit or math.inf, self.space.size(limit)))

    def describe(self) -> dict[str, Any]:
        spec = self.spec
        return {
            "study": spec.name,
            "project": spec.project,
            "entry_point": spec.entry_point,
            "objective": {"metric": self.target.metric, "direction": spec.objective.direction}
            | {"at": self.target.at},
            "params": self.target.given,
            "configurations": self.space.listed,
            "search": {name: str(axis) for name, axis in self.space.axes.items()},
            "searches": {part.name: part.sizes for part in self.parts},
            "trials_per_search": self.budget,
            "runs": self.budget * len(self.parts) * spec.repeats,
        }

    def fingerprint(self, part: Part) -> dict[str, Any]:
        """What has to stay the same for old and new trials to be comparable."""
        spec = self.spec
        settings = ("project", "entry_point", "sampler", "pruner", "seed", "repeats")
        return {
            **{name: getattr(spec, name) for name in settings},
            "objective": f"{spec.objective.direction} {self.target.metric}",
            "objective.at": self.target.at,
            **{f"search.{name}": str(axis) for name, axis in self.space.axes.items()},
            **part.identity,
        }

    def implied_settings(self, fingerprint: dict[str, Any]) -> dict[str, Any]:
        """What a stored fingerprint would have said of the settings that it predates."""
        implied = {f"params.{name}": value for name, value in self.target.implied.items()}
        implied["objective.at"] = self.began.at if self.began else self.target.at
        return {key: value for key, value in implied.items() if key in fingerprint}


def plan_study(
    study: str | Path, overrides: Sequence[str], data_dir: Path | None, bench: Workbench, url: str
) -> Plan:
    path = find_study(study)
    spec = read_spec(path, overrides)
    if data_dir and not data_dir.is_dir():
        raise InputError(f"--data-dir: no such folder: {data_dir}")
    began = read_records(storage).get(spec.name) if (storage := existing_storage(url)) else None
    try:
        return make_plan(spec, (data_dir or path.parent).absolute(), bench, began)
    except InputError as error:
        missing = "no such file" in str(error) and not data_dir
        hint = " (--data-dir names the folder that paths are relative to)" * missing
        raise InputError(f"{path}: {error}{hint}") from None


def make_plan(
    spec: Spec,
    root: Path,
    bench: Workbench,
    began: Record | None,
    project: dict[str, Any] | None = None,
) -> Plan:
    """`project` stands in for the catalog's entry."""
    target: Target
    if spec.project == OWN:
        target = TrainerTarget(spec, root, began)
    else:
        target = ProjectTarget(
            spec, root, Project(**project) if project else find_project(spec.project), began
        )
    space = build_space(spec, target.coerce, target.fixed, target.allows)
    if spec.sampler == "grid" and not spec.trials and space.size(1) == math.inf:
        raise InputError("search: the grid has over 100,000 points; set trials or narrow it")
    return Plan(spec, root, target, space, target.parts(space.edges(), bench), began)
