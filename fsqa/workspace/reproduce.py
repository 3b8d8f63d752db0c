"""Running a past run again, and saying what is no longer the same."""

import re
from pathlib import Path
from typing import Any

from fsqa.errors import InputError
from fsqa.projects.functions import Function
from fsqa.projects.mlproject import Project
from fsqa.recipes import load_recipe
from fsqa.recipes.execution import LATENCY, Recipe, Trial, execute, stored_params
from fsqa.recipes.function import FunctionRecipe
from fsqa.recipes.project import ProjectRecipe
from fsqa.tracking.runs import CONFIG, Run
from fsqa.workspace.history import pinned_model

_TIMES = re.compile(f"per_second|{LATENCY}")
# The tags that say what a run was made from.
_ORIGINS = (
    "fsqa.data.",
    "fsqa.base.revision",
    "fsqa.augment_model.",
    "fsqa.code_digest",
    "fsqa.function",
    "fsqa.library.",
    "fsqa.device",
    "fsqa.precision",
    "mlflow.source.git.commit",
)


def reproduce_run(run_id: str) -> dict[str, Any]:
    """Runs a past run again, and gives the new one's id, parameters and metrics.

    `changes` has what it was made from that is no longer the same, and `differences` the metrics
    that came out otherwise, each with its value then and now.
    """
    old = Run(run_id)
    if CONFIG not in old.list_files():
        raise InputError(
            f"the run {run_id} has no stored parameters; repeat a study with `fsqa study run`"
        )
    config, tags, params = old.read_json(CONFIG), old.tags, stored_params(old)
    recipe: Recipe[Any]
    if "project" in config:
        project = Project(**config["project"])
        recipe = ProjectRecipe(project, config["entry_point"], config["env_manager"])
    elif function := config.get("function"):
        if not function["reference"]:
            raise InputError(
                f"the run {run_id} is of a callable that has no file; call it yourself"
            )
        recipe = FunctionRecipe(Function.named(function["reference"], Path(function["folder"])))
    else:
        recipe = own = load_recipe(config["entry_point"])
        params.pop("output", None)  # The user's file stays as it is; the new run holds a copy.
        if "model" in params and (pinned := pinned_model(tags)):
            moved = own.cache.pretrained(params["model"]).revision != tags["fsqa.base.revision"]
            params["model"] = pinned if moved else params["model"]
    prepared = recipe.prepare(recipe.parse(params, f"run {run_id}"))
    new = execute(recipe, prepared, trial=Trial() if "fsqa.trial" in tags else None).run
    new.set_tags({"fsqa.reproduces": run_id})

    result, now = new.summary(), new.tags
    origins = [key for key in sorted(tags.keys() & now.keys()) if key.startswith(_ORIGINS)]
    before, after = old.summary()["metrics"], result["metrics"]
    compared = [key for key in sorted(before.keys() & after.keys()) if not _TIMES.search(key)]
    return result | {
        "changes": {key: [tags[key], now[key]] for key in origins if tags[key] != now[key]},
        "differences": {k: [before[k], after[k]] for k in compared if before[k] != after[k]},
    }
