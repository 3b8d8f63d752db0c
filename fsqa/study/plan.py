"""A study checked against its recipe, its data and its model, before any work starts."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from fsqa import folders
from fsqa.data.settings import read_settings
from fsqa.data.tables import with_tables_stored
from fsqa.errors import InputError, require_known
from fsqa.params import Hardware, Training, implied_values
from fsqa.params.types import DISTILBERT_READER
from fsqa.projects.catalog import find_project, list_projects
from fsqa.projects.functions import Function
from fsqa.projects.mlproject import OWN, Project, read_project
from fsqa.projects.snapshot import snapshot
from fsqa.recipes import RECIPES, load_recipe
from fsqa.recipes.execution import Config, Prepared, Recipe
from fsqa.recipes.function import FunctionRecipe
from fsqa.recipes.project import ProjectRecipe
from fsqa.study.metadata import StudyMetadata, read_studies
from fsqa.study.objectives import foreign_objective, other_metrics, trainer_objective
from fsqa.study.preflight import preflight
from fsqa.study.space import build_space
from fsqa.study.spec import Objective, Spec, find_study, overridden, parse_spec
from fsqa.study.storage import existing_storage

if TYPE_CHECKING:  # It imports torch, which a study of a project does without.
    from fsqa.recipes.training import Trainer

DEFAULT_TRIALS = 20
# The outcome of the base that a screen chose.
CHOSEN = "chosen"

_NOT_FOR_FUNCTIONS = {"project", "entry_point", "env_manager"}
_TRAINERS_ONLY = ("screen", "for_each", "compose")


class Plan:
    """`began` is what is stored of the study.

    A worker is given the submitter's `project`, `function` and `revisions` of Hub models.
    """

    def __init__(
        self,
        spec: Spec,
        root: Path,
        began: StudyMetadata | None,
        project: Project | None = None,
        function: Function | None = None,
        revisions: Mapping[str, str] | None = None,
    ) -> None:
        self.spec, self.root, self.began = spec, root, began
        if spec.function and (extra := spec.model_fields_set & _NOT_FOR_FUNCTIONS):
            raise InputError(f"{min(extra)}: a study of a function has none; leave it out")
        self.project = None if spec.project == OWN else project or _project(spec.project, root)
        self.function = function or (Function.named(spec.function, root) if spec.function else None)
        # Whether it runs one of fsqa's own trainers.
        self.trains = not (self.project or self.function)
        self.recipe = self._recipe()
        if revisions:
            self.trainer.cache.hub_revisions |= revisions
        # What this process uses in place of a device that only the study's workers have.
        self.own_hardware: Config = {}
        # The study's `params`, with their types and with absolute paths.
        self.given = {
            name: self._coerce(name, value, f"params.{name}")
            for name, value in spec.params.items()
            if value not in (None, "") or (self.function and name not in spec.search)
        }
        # The values of the parameters that the study predates.
        self.implied: Config = {}
        if began and self.trains:
            self.implied = implied_values(RECIPES[self.recipe.name][0], began.parameters)
        # The objective's metric, whether its "best" or "last" value counts, and the fixed values.
        self.metric, self.at, self.fixed = self._resolve_objective()
        self.other_metrics = other_metrics(spec, self.metric)
        is_set = "pruner" in spec.model_fields_set
        self.pruner = spec.pruner if is_set or not began else began.default_pruner
        self.bases = self._bases()
        if self.bases:
            outcomes = [b["outcome"] for b in began.screen[: len(self.bases)]] if began else []
            self.fixed["model"] = self.bases[outcomes.index(CHOSEN) if CHOSEN in outcomes else 0]
        self.space = build_space(
            spec, self._coerce, self.settings, self._allows, began.continuous if began else ()
        )
        if spec.sampler == "grid" and not spec.trials and self.space.size(1) == math.inf:
            raise InputError("search: the grid has over 100,000 points; set trials or narrow it")
        self.varied = list(dict.fromkeys(name for config in self.space.edges for name in config))
        # Each search's name, with its first configuration prepared.
        self.searches = preflight(self)

    @property
    def settings(self) -> Config:
        """The value of every parameter in a trial that does not set it."""
        return self.recipe.defaults | self.fixed

    @property
    def trainer(self) -> Trainer[Any]:
        """The recipe of a study that has no other project."""
        return cast("Trainer[Any]", self.recipe)

    @property
    def score_key(self) -> str:
        """The metric whose last value, on a trial's run, is the trial's value."""
        if self.spec.repeats > 1:
            return f"mean/{self.metric}"
        selects = self.trains and self.settings["select_by"] == self.metric
        return f"best/{self.metric}" if selects or self.at == "best" else self.metric

    @property
    def hardware(self) -> Config:
        return {name: self.settings[name] for name in Hardware.model_fields} | self.own_hardware

    def budget_beside(self, outside: int = 0) -> int:
        """Trials per search, where `outside` of them lie outside its space."""
        exhaustive = self.spec.sampler == "grid" or not self.space.axes
        limit = self.spec.trials or (None if exhaustive else DEFAULT_TRIALS)
        return int(min(limit or math.inf, outside + self.space.size(limit)))

    def params(self, search: str, config: Config, repeat: int = 0) -> Any:
        """A trial's parameters. Each repeat has the next seed."""
        values = self.fixed | config | self.own_hardware
        if self.spec.for_each and search:
            values["domain"] = search
        if repeat and "seed" in self.recipe.defaults:
            values["seed"] = int((self.settings | config)["seed"]) + repeat
        return self.recipe.parse(values, key="params")

    def params_on_cpu(self, search: str, config: Config) -> Any:
        """For checking a study, which must neither need nor occupy its workers' device."""
        params = self.params(search, config)
        return params.model_copy(update={"device": "cpu"}) if self.trains else params

    def prepare(self, search: str, config: Config, repeat: int = 0) -> Prepared[Any]:
        return self.recipe.prepare(self.params(search, config, repeat))

    def use_base(self, model: str) -> None:
        self.fixed["model"] = model
        self.searches = preflight(self)

    def freeze_code(self, key: str) -> Path | None:
        """Has the trials of the study `key` run a copy of a project that is not under git."""
        if not self.project or self.project.commit:
            return None
        copy = snapshot(self.project.folder, key).relative_to(folders.home())
        self.project = replace(self.project, path=str(copy))
        self.recipe = self._recipe()
        return copy

    def objectives(self) -> list[dict[str, Any]]:
        first = self.spec.objective.model_dump() | {"metric": self.metric, "at": self.at}
        return [first, *map(Objective.model_dump, self.spec.objectives[1:])]

    def constraints(self) -> dict[str, dict[str, float]]:
        return {k: v.model_dump(exclude_none=True) for k, v in self.spec.constraints.items()}

    def describe(self) -> dict[str, Any]:
        spec = self.spec
        return {
            "study": spec.name,
            "project": spec.project,
            "entry_point": self.recipe.name,
            "objective": self.objectives()[0],
            "params": self.given,
            "screen": self.bases,
            "timeout": spec.timeout,
            "configurations": self.space.listed,
            "search": {name: str(axis) for name, axis in self.space.axes.items()},
            "searches": {
                name: {use: len(split.examples) for use, split in prepared.data.items()}
                for name, prepared in self.searches.items()
            },
            "objectives": self.objectives(),
            "constraints": self.constraints(),
            "trials_per_search": self.budget_beside(),
            "runs": self.budget_beside() * len(self.searches) * spec.repeats,
        }

    def _resolve_objective(self) -> tuple[str, str, Config]:
        spec, began = self.spec, self.began
        if not self.trains:
            if asked := [key for key in _TRAINERS_ONLY if spec.model_dump(by_alias=True)[key]]:
                raise InputError(
                    f"{asked[0]}: only fsqa's own entry points have that; leave it out"
                )
            return *foreign_objective(spec, began), self.given
        metric, at, needed = trainer_objective(spec, self.given, self.recipe.defaults, began)
        if began and began.first_format == 1 and self.recipe.name == "train-expert":
            needed["model"] = DISTILBERT_READER  # The default that it began with.
        return metric, at, self.implied | {"seed": spec.seed} | needed | self.given

    def _bases(self) -> list[str]:
        """The models to screen, if the study has a screen."""
        if not self.spec.screen:
            return []
        if "model" in self.given:
            raise InputError("params.model: the screen chooses it; add it to screen.models")
        names = (self._coerce("model", name, "screen.models") for name in self.spec.screen.models)
        return list(dict.fromkeys(names))

    def _recipe(self) -> Recipe[Any]:
        spec = self.spec
        if self.function:
            return FunctionRecipe(self.function, spec.seed if spec.repeats > 1 else None)
        if self.project:
            entry_point = spec.entry_point if "entry_point" in spec.model_fields_set else "main"
            return ProjectRecipe(self.project, entry_point, spec.env_manager)
        trainers = [name for name, (params, _) in RECIPES.items() if issubclass(params, Training)]
        require_known("entry_point", spec.entry_point, trainers)
        return load_recipe(spec.entry_point)

    def _coerce(self, name: str, value: Any, place: str) -> Any:
        return self.recipe.coerce(name, value, place, self.root)

    def _allows(self, config: Config) -> bool:
        try:
            self.params("", config)
        except InputError:
            return False
        return True


def _project(name: str, root: Path) -> Project:
    """A registered one, else a folder."""
    folder = (root / Path(name).expanduser()).resolve()
    if name in (project["name"] for project in list_projects()) or not folder.is_dir():
        return find_project(name)
    return read_project(folder)


def plan_study(
    study: str | Path | Mapping[str, Any], overrides: Sequence[str], data_dir: Path | None, url: str
) -> Plan:
    if data_dir and not data_dir.is_dir():
        raise InputError(f"--data-dir: no such folder: {data_dir}")
    function = None
    if isinstance(study, Mapping):
        source, root, settings = "the study", Path(), dict(study)
        if callable(given := settings.get("function")):
            function = Function.given(given)
            settings = (
                {"name": re.sub(r"\W", "", function.name)} | settings | {"function": function.name}
            )
        elif not given and isinstance(settings.get("params"), Mapping):
            settings["params"] = with_tables_stored(settings["params"])
    else:
        path = find_study(study)
        source, root, settings = str(path), path.parent, {"name": path.stem} | read_settings(path)
    spec = parse_spec(settings := overridden(settings, overrides), source)
    began = read_studies(storage).get(spec.name) if (storage := existing_storage(url)) else None
    if began and began.first_format == 1:
        spec = parse_spec(settings, source, format_1=True)
    try:
        return Plan(spec, (data_dir or root).absolute(), began, function=function)
    except InputError as error:
        missing = "no such file" in str(error) and not data_dir
        hint = " (--data-dir names the folder that paths are relative to)" if missing else ""
        raise InputError(f"{source}: {error}{hint}") from None
