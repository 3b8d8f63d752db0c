"""Running a past run again, and saying what is no longer the same."""

from typing import Any

from fsqa.errors import InputError
from fsqa.jobs.context import Context
from fsqa.jobs.entry_points import JOBS
from fsqa.jobs.run_project import launch
from fsqa.params import ENTRY_POINTS
from fsqa.tracking.history import pinned_model
from fsqa.tracking.project import Project
from fsqa.tracking.runs import CONFIG, Run

# The tags that say what a run was made from.
_ORIGINS = (
    "fsqa.data.",
    "fsqa.base.revision",
    "fsqa.augment_model.",
    "fsqa.code_digest",
    "fsqa.library.",
    "fsqa.device",
    "fsqa.precision",
    "mlflow.source.git.commit",
)


def reproduce_run(run_id: str) -> dict[str, Any]:
    """The new run, with `changes` and `differences`, each a name with its value then and now."""
    old = Run(run_id)
    if CONFIG not in old.list_files():
        raise InputError(
            f"the run {run_id} has no stored configuration; a study is run by its file"
        )
    config, tags = old.read_json(CONFIG), old.tags
    entry_point, params = config["entry_point"], old.stored_params()
    context = Context(is_trial="fsqa.trial" in tags)
    if "project" in config:
        new = launch(
            Project(**config["project"]), entry_point, params, config["env_manager"], context
        )
    else:
        if "output" in params:
            params["output"] = (
                None  # The user's file is not written over; the new run holds a copy.
            )
        if "model" in params and (pinned := pinned_model(tags)):
            moved = context.bench.checkpoint(params["model"]).revision != tags["fsqa.base.revision"]
            params["model"] = pinned if moved else params["model"]
        new = JOBS[entry_point](
            ENTRY_POINTS[entry_point].parse(params, source=f"run {run_id}"), context
        )
    new.set_tags({"fsqa.reproduces": run_id})

    result, now = new.summary(), new.tags
    origins = [key for key in sorted(tags.keys() & now.keys()) if key.startswith(_ORIGINS)]
    before, after = old.summary()["metrics"], result["metrics"]
    compared = [key for key in sorted(before.keys() & after.keys()) if "per_second" not in key]
    return result | {
        "changes": {key: [tags[key], now[key]] for key in origins if tags[key] != now[key]},
        "differences": {k: [before[k], after[k]] for k in compared if before[k] != after[k]},
    }
