"""A study checked against its recipe, its data and its model, before any work starts."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from fsqa import folders
from fsqa.data.splits import labelled, require_routable
from fsqa.errors import InputError, require_known
from fsqa.params import DATA_PARAMS, Hardware, Training, Windowing, implied_values
from fsqa.projects.catalog import find_project
from fsqa.projects.mlproject import OWN, Project
from fsqa.projects.snapshot import snapshot
from fsqa.recipes import RECIPES, load_recipe
from fsqa.recipes.execution import Config, Prepared, Recipe
from fsqa.recipes.project import ProjectRecipe
from fsqa.study.metadata import StudyMetadata, read_studies
from fsqa.study.space import build_space
from fsqa.study.spec import Spec, find_study, read_spec
from fsqa.study.storage import existing_storage

if TYPE_CHECKING:  # It imports torch, which a study of a project does without.
    from fsqa.recipes.train_expert import TrainExpert
    from fsqa.recipes.training import Trainer

DEFAULT_TRIALS = 20
# The name of a study's only search.
ALL = "all"
# The outcome of the base that a screen chose.
CHOSEN = "chosen"
# Starts the fingerprint's key for a model that only some trials use.
REVISION = "the revision of "

_TRAINERS_ONLY = ("screen", "for_each", "compose", "register", "promote")


class Plan:
    """`began` is what is stored of the study, and `project` stands in for the catalog's entry."""

    def __init__(
        self, spec: Spec, root: Path, began: StudyMetadata | None, project: Project | None = None
    ) -> None:
        self.spec, self.root, self.began = spec, root, began
        self.project = None if spec.project == OWN else project or find_project(spec.project)
        self.recipe = self._recipe()
        # The study's `params`, with their types and with absolute paths.
        self.given = {
            name: self._coerce(name, value, f"params.{name}")
            for name, value in spec.params.items()
            if value not in (None, "")
        }
        # The values of the parameters that the study predates.
        self.implied: Config = {}
        self.metric, self.at, self.fixed = (
            self._project_objective() if self.project else self._trainer_objective()
        )
        self.bases = self._bases()
        if self.bases:
            chosen = [
                at
                for at, base in enumerate(began.screen if began else ())
                if base["outcome"] == CHOSEN
            ]
            self.fixed["model"] = self.bases[
                chosen[0] if chosen and chosen[0] < len(self.bases) else 0
            ]
        self.space = build_space(spec, self._coerce, self.settings, self._allows)
        if spec.sampler == "grid" and not spec.trials and self.space.size(1) == math.inf:
            raise InputError("search: the grid has over 100,000 points; set trials or narrow it")
        self.varied = list(dict.fromkeys(name for config in self.space.edges for name in config))
        # Each search's name, with its first configuration prepared.
        self.searches = self._preflight()

    @property
    def settings(self) -> Config:
        """The value of every parameter in a trial that does not set it."""
        return self.recipe.defaults | self.fixed

    @property
    def trainer(self) -> "Trainer[Any]":
        """The recipe of a study that has no other project."""
        return cast("Trainer[Any]", self.recipe)

    @property
    def reader(self) -> "TrainExpert":
        """The recipe of a study that has a screen."""
        return cast("TrainExpert", self.recipe)

    @property
    def hardware(self) -> Config:
        return {name: self.settings[name] for name in Hardware.model_fields}

    @cached_property
    def budget(self) -> int:
        """Trials per search."""
        exhaustive = self.spec.sampler == "grid" or not self.space.axes
        limit = self.spec.trials or (None if exhaustive else DEFAULT_TRIALS)
        return int(min(limit or math.inf, self.space.size(limit)))

    def params(self, search: str, config: Config, repeat: int = 0) -> Any:
        """A trial's parameters. Each repeat has the next seed."""
        values = self.fixed | config
        if self.spec.for_each and search:
            values["domain"] = search
        if repeat and "seed" in self.recipe.defaults:
            values["seed"] = int((self.settings | config)["seed"]) + repeat
        return self.recipe.parse(values, key="params")

    def prepare(self, search: str, config: Config, repeat: int = 0) -> Prepared[Any]:
        return self.recipe.prepare(self.params(search, config, repeat))

    def fingerprint(self, search: str) -> dict[str, Any]:
        """What has to stay the same for old and new trials to be comparable."""
        spec, found = self.spec, self.recipe.fingerprint(self.params(search, self.space.first()))
        for config in () if self.project else self.space.edges:
            for name in config.keys() & {"model", "augment_model"}:
                own = self.recipe.fingerprint(self.params(search, config))
                found[REVISION + config[name]] = own[f"params.{name}"]
        settings = ("project", "entry_point", "sampler", "pruner", "seed", "repeats")
        return {
            **{name: getattr(spec, name) for name in settings},
            "objective": f"{spec.objective.direction} {self.metric}",
            "objective.at": self.at,
            **({"screen": self._screen_settings()} if spec.screen else {}),
            **{f"search.{name}": str(axis) for name, axis in self.space.axes.items()},
            **{k: v for k, v in found.items() if k not in [f"params.{n}" for n in self.varied]},
        }

    def use_base(self, model: str) -> None:
        self.fixed["model"] = model
        self.searches = self._preflight()

    def freeze_code(self, key: str) -> Path | None:
        """Has the trials of the study `key` run a copy of a project that is not under git."""
        if not self.project or self.project.commit:
            return None
        copy = snapshot(self.project.folder, key).relative_to(folders.home())
        self.project = replace(self.project, path=str(copy))
        self.recipe = self._recipe()
        return copy

    def describe(self) -> dict[str, Any]:
        spec = self.spec
        return {
            "study": spec.name,
            "project": spec.project,
            "entry_point": self.recipe.name,
            "objective": {
                "metric": self.metric,
                "direction": spec.objective.direction,
                "at": self.at,
            },
            "params": self.given,
            "screen": self.bases,
            "timeout": spec.timeout,
            "configurations": self.space.listed,
            "search": {name: str(axis) for name, axis in self.space.axes.items()},
            "searches": {
                name: {use: len(split.examples) for use, split in prepared.data.items()}
                for name, prepared in self.searches.items()
            },
            "trials_per_search": self.budget,
            "runs": self.budget * len(self.searches) * spec.repeats,
        }

    def _bases(self) -> list[str]:
        """The models to screen, if the study has a screen."""
        if not self.spec.screen:
            return []
        if "domain" not in self.recipe.defaults:
            raise InputError("screen: only train-expert has that; leave it out")
        if "model" in self.given:
            raise InputError("params.model: the screen chooses it; add it to screen.models")
        names = (self._coerce("model", name, "screen.models") for name in self.spec.screen.models)
        return list(dict.fromkeys(names))

    def _screen_settings(self) -> str:
        assert self.spec.screen
        revisions = [self.trainer.cache.pretrained(name).revision[:12] for name in self.bases]
        return f"the models {', '.join(revisions)}, max_latency {self.spec.screen.max_latency}"

    def _recipe(self) -> Recipe[Any]:
        spec = self.spec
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

    def _project_objective(self) -> tuple[str, str, Config]:
        """The metric, whether its "best" or "last" value counts, and the fixed parameters."""
        if not (metric := self.spec.objective.metric):
            raise InputError("objective.metric: name the metric that the project logs")
        self._require_direction(metric)
        if asked := [key for key in _TRAINERS_ONLY if self.spec.model_dump(by_alias=True)[key]]:
            raise InputError(f"{asked[0]}: only fsqa's own entry points have that; leave it out")
        # A script usually saves the model that it ends with.
        return (
            metric,
            self.spec.objective.at or (self.began.at if self.began else "last"),
            self.given,
        )

    def _trainer_objective(self) -> tuple[str, str, Config]:
        """The same, with the trainer set to keep the weights that earned the trial its value."""
        objective, given = self.spec.objective, self.given
        metric = objective.metric or given.get("select_by") or self.recipe.defaults["select_by"]
        if metric.startswith("train/") and metric.endswith("loss"):
            self._require_direction(metric)
        selects = metric.startswith("dev/") and objective.direction == "maximize"
        usual = self.began.at if self.began else "best" if selects else "last"
        at = objective.at or given.get("keep_epoch") or usual
        needed = {"keep_epoch": at} | ({"select_by": metric} if selects else {})
        for name, value in needed.items():
            if given.get(name, value) != value:
                raise InputError(
                    f"params.{name}: the objective needs it to be {value}; leave it out"
                )
        if self.began:
            self.implied = implied_values(RECIPES[self.recipe.name][0], self.began.parameters)
        return metric, at, self.implied | {"seed": self.spec.seed} | needed | given

    def _require_direction(self, metric: str) -> None:
        """A guess could keep the worst trials and delete the weights of the best."""
        if "direction" not in self.spec.objective.model_fields_set:
            raise InputError(f"objective.direction: say whether to maximize or minimize {metric}")

    def _preflight(self) -> dict[str, Prepared[Any]]:
        """Tries the edges of the search space against the data and the model."""
        spec, first, names = self.spec, self.space.first(), [ALL]
        if not self.project:
            self._require_comparable()
        if spec.for_each:
            params = self.params("", first)
            reading = self.trainer.cache.read(params.train, params.file_options())
            names = labelled(params.train, reading, params.domain).domains
        for config in self.space.edges:
            for name in names if "model" in config and not self.project else names[:1]:
                self._require_same_dev(name, config)
        for model in () if self.began and self.began.screen else self.bases:
            for name in names:
                self._require_same_dev(name, first | {"model": model})
            if not self.reader.base(self.params("", first | {"model": model})).answers_questions:
                raise InputError(
                    f"screen.models: {model} is a bare encoder, which cannot answer untrained"
                )
        searches = {name: self.prepare(name, first) for name in names}
        for prepared in () if self.project else searches.values():
            require_known("objective.metric", self.metric, prepared.metrics)
            if spec.compose:
                require_routable(prepared.data["train"].domains, prepared.data["dev"])
            if spec.promote and not (prepared.splits("test") or self.settings["folds"]):
                raise InputError("promote: it needs held-out data; give test, holdout or folds")
        return searches

    def _require_same_dev(self, search: str, config: Config) -> None:
        """A model's dev set leaves out what it was trained on before, which may differ by model."""
        own, first = self.prepare(search, config), self.prepare(search, self.space.first())
        if not self.began and own.examples("dev") != first.examples("dev"):
            raise InputError(
                f"{own.params.model} and {first.params.model} cannot be compared, as one was "
                "trained on some of the dev examples; give a dev set that is new to both"
            )

    def _require_comparable(self) -> None:
        spec = self.spec
        if (spec.for_each or spec.compose) and "domain" not in self.recipe.defaults:
            raise InputError("for_each and compose need domains, which only train-expert has")
        for name in self.varied:
            if name in DATA_PARAMS:
                raise InputError(f"search.{name}: trials on different data cannot be compared")
            if name == "model" and spec.screen:
                raise InputError("search.model: the screen chooses it; leave one of them out")
            if name == "keep_epoch":
                raise InputError("search.keep_epoch: objective.at sets it for every trial")
            if spec.compose and name in ("model", *Windowing.model_fields):
                raise InputError(
                    f"search.{name}: the experts of a mixture must share it; put it under params"
                )
        if spec.promote and not spec.register_as:
            raise InputError("promote: give `register` too, the name of the model to promote")
        if spec.register_as and spec.for_each and not spec.compose:
            raise InputError("register: with for_each there is one model only if compose is true")


def plan_study(
    study: str | Path, overrides: Sequence[str], data_dir: Path | None, url: str
) -> Plan:
    path = find_study(study)
    spec = read_spec(path, overrides)
    if data_dir and not data_dir.is_dir():
        raise InputError(f"--data-dir: no such folder: {data_dir}")
    began = read_studies(storage).get(spec.name) if (storage := existing_storage(url)) else None
    try:
        return Plan(spec, (data_dir or path.parent).absolute(), began)
    except InputError as error:
        missing = "no such file" in str(error) and not data_dir
        hint = " (--data-dir names the folder that paths are relative to)" if missing else ""
        raise InputError(f"{path}: {error}{hint}") from None
