"""What a run or a trial can do. `make generate` writes MLproject and api.py from `RECIPES`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fsqa import params
from fsqa.data.tables import with_tables_stored
from fsqa.errors import require_known
from fsqa.params.types import Strict
from fsqa.results import Results

if TYPE_CHECKING:
    from fsqa.models.cache import ModelCache
    from fsqa.recipes.built_in import BuiltIn

# Each entry point's parameters, and its class, which is imported only when it is to run.
RECIPES: dict[str, tuple[type[Strict], str]] = {
    "augment": (params.AugmentParams, "augment.Augment"),
    "train-expert": (params.ExpertParams, "train_expert.TrainExpert"),
    "compose-moe": (params.ComposeParams, "compose_moe.ComposeMoe"),
    "train-smart": (params.SmartParams, "train_smart.TrainSmart"),
}


def load_recipe(name: str, cache: ModelCache | None = None) -> BuiltIn[Any]:
    require_known("entry_point", name, RECIPES)
    module, _, kind = RECIPES[name][1].partition(".")
    return getattr(import_module(f"{__name__}.{module}"), kind)(name, RECIPES[name][0], cache)


def run_recipe(name: str, values: dict[str, Any]) -> dict[str, Any]:
    """One run on its own. Gives its `run_id`, `params` and `metrics`."""
    require_known("entry_point", name, RECIPES)
    # A mistake is reported before the slow imports.
    parsed = RECIPES[name][0].parse(with_tables_stored(values))
    from fsqa.recipes.execution import execute

    recipe = load_recipe(name)
    return Results(execute(recipe, recipe.prepare(parsed)).run.summary())
