"""A study checked against its entry point, its data and its model, before any work starts."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fsqa.errors import InputError
from fsqa.jobs.workbench import Workbench
from fsqa.sweep.space import Space, build_space
from fsqa.sweep.spec import Spec, find_study, read_spec
from fsqa.sweep.targets import Part, Target, make_target

DEFAULT_TRIALS = 20


@dataclass(frozen=True)
class Plan:
    spec: Spec
    target: Target
    space: Space
    # One for each search.
    parts: list[Part]

    @property
    def budget(self) -> int:
        """Trials per search."""
        exhaustive = self.spec.sampler == "grid" or not self.space.axes
        size = self.space.size()
        return int(min(self.spec.trials or (size if exhaustive else DEFAULT_TRIALS), size))

    def fingerprint(self, part: Part) -> dict[str, Any]:
        """What has to stay the same for old and new trials to be comparable."""
        spec = self.spec
        settings = ("project", "entry_point", "sampler", "pruner", "seed", "repeats")
        return {
            **{name: getattr(spec, name) for name in settings},
            "objective": f"{spec.objective.direction} {self.target.metric}",
            **{
                f"search.{name}": f"{axis.distribution}" + f" when {axis.when}" * bool(axis.when)
                for name, axis in self.space.axes.items()
            },
            **part.identity,
        }


def plan_study(
    study: str | Path, overrides: Sequence[str], data_dir: Path | None, bench: Workbench
) -> Plan:
    path = find_study(study)
    spec = read_spec(path, overrides)
    if data_dir and not data_dir.is_dir():
        raise InputError(f"--data-dir: no such folder: {data_dir}")
    try:
        return make_plan(spec, (data_dir or path.parent).absolute(), bench)
    except InputError as error:
        missing = "no such file" in str(error) and not data_dir
        hint = " (--data-dir names the folder that paths are relative to)" * missing
        raise InputError(f"{path}: {error}{hint}") from None


def make_plan(spec: Spec, root: Path, bench: Workbench) -> Plan:
    target = make_target(spec, root)
    space = build_space(spec, target.coerce, target.fixed)
    if spec.sampler == "grid" and not spec.trials and space.size() == float("inf"):
        raise InputError("search: the grid has over 100,000 points; set trials or narrow it")
    probes = [{n: value} for n, axis in space.axes.items() for value in axis.extremes()]
    return Plan(spec, target, space, target.parts([*space.listed, *probes], bench))
