"""Running a recipe on an MLflow run, and reading its parameters back."""

import os
import socket
import uuid
from contextlib import ExitStack

from filelock import FileLock, Timeout

from fsqa import folders, interrupts
from fsqa.data.examples import digest
from fsqa.params import implied_values
from fsqa.recipes import RECIPES
from fsqa.recipes.protocol import Config, P, Prepared, Recipe, Result, Trial
from fsqa.tracking import store
from fsqa.tracking.attempts import RunKey, ending
from fsqa.tracking.runs import CONFIG, ENTRY_POINT, Run


def execute(
    recipe: Recipe[P], prepared: Prepared[P], run: Run | None = None, trial: Trial | None = None
) -> Result:
    """Logs the parameters, runs the recipe, and ends the run. A study opens `run` itself."""
    with interrupts.deferred(), ExitStack() as stack:
        run = stack.enter_context(ending(run or _own_run(prepared, stack)))
        run.set_tags({**prepared.tags, ENTRY_POINT: recipe.name})
        run.log_params(prepared.config["params"])
        run.log_json(CONFIG, prepared.config)
        return recipe.run(prepared, run, trial)


def _own_run(prepared: Prepared[P], locks: ExitStack) -> Run:
    """The same command in the same folder continues its earlier attempt, unless that is running."""
    if inherited := os.environ.pop("MLFLOW_RUN_ID", None):  # Under `mlflow run`.
        return Run(inherited)
    key = digest([prepared.config, prepared.digests, socket.gethostname(), str(folders.home())])
    store.require_writable()
    try:
        locks.enter_context(FileLock(folders.state() / "locks" / key, blocking=False))
    except Timeout:
        key = uuid.uuid4().hex
    return RunKey(os.environ.get("MLFLOW_EXPERIMENT_NAME") or "fsqa", prepared.run_name, key).open()


def stored_params(run: Run) -> Config:
    """The parameters that repeat a run, those that fsqa has gained since included."""
    config = run.read_json(CONFIG)
    if "project" in config:
        return config["params"]
    return config["params"] | implied_values(RECIPES[config["entry_point"]][0], config["params"])
