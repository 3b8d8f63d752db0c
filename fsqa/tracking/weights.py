"""Where a run's or a registered version's weights are, and discarding a trial's."""

import re
from pathlib import Path

from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from fsqa.engine.manifest import FILE, SAVED_INSIDE
from fsqa.errors import InputError
from fsqa.tracking import store
from fsqa.tracking.provenance import CODE_DIGEST
from fsqa.tracking.runs import Run

# The artifact folder of a trainer's kept weights.
WEIGHTS = "weights"
# The id of the run's logged model, set once all of its files are stored.
MODEL_ID = "fsqa.model_id"
# On a run whose weights another run builds on.
_IN_USE = "fsqa.in_use"
# On a trial that fell outside its study's best `keep`.
DROPPED = "fsqa.dropped"


def has_model(run: Run) -> bool:
    return MODEL_ID in run.tags


def has_weights(run: Run) -> bool:
    return has_model(run) or WEIGHTS in run.list_files()


def find_version(uri: str) -> ModelVersion:
    client = store.client()
    parts = re.fullmatch(r"models:/([^/@]+)(?:@([\w-]+)|/(\d+))", uri)
    if not parts:
        raise InputError(f"model {uri!r}: expected models:/NAME@ALIAS or models:/NAME/VERSION")
    name, alias, number = parts.groups()
    try:
        if alias:
            return client.get_model_version_by_alias(name, alias)
        return client.get_model_version(name, number)
    except MlflowException as error:
        raise InputError(f"model {uri!r}: {error.message}") from None


def is_foreign_version(version: ModelVersion) -> bool:
    """Whether its model was logged by other code than fsqa's."""
    if not str(version.source).startswith("models:/m-"):
        return True
    model = store.client().get_logged_model(str(version.source).removeprefix("models:/"))
    entries = store.artifacts(model.artifact_location).list_artifacts(SAVED_INSIDE)
    return CODE_DIGEST not in model.tags and not any(e.path.endswith(f"/{FILE}") for e in entries)


def find_saved(name: str) -> tuple[str, Path]:
    """The saved folder of a run id or a `models:/` address, after a name that cannot move."""
    if name.startswith("models:/"):
        found = find_version(name)
        if is_foreign_version(found):
            raise InputError(
                f"{name} was logged by another library; load it with `mlflow.pyfunc.load_model`, "
                "or serve it with `fsqa model serve`"
            )
        model = str(found.source).removeprefix("models:/")
        return f"models:/{found.name}/{found.version}", _model_folder(model)
    run = Run(name)
    if WEIGHTS in run.list_files() and run.status == "FINISHED":
        return run.id, run.folder(WEIGHTS)
    if has_model(run):
        return run.id, _model_folder(run.tags[MODEL_ID])
    raise InputError(
        f"the run {run.id} has no weights: it trained none, did not finish, or was not among its "
        "study's best `keep` trials; `fsqa run reproduce` trains it again"
    )


def _model_folder(model_id: str) -> Path:
    location = store.client().get_logged_model(model_id).artifact_location
    return store.local_folder(f"{location}/{SAVED_INSIDE}")


def protect_weights(run: Run) -> None:
    if run.exists:
        run.set_tags({_IN_USE: "true"})


def discard_weights(run: Run) -> None:
    """Deletes the weights, unless another run builds on them, which leaves them to `gc`."""
    run.set_tags({DROPPED: "true"})
    if _IN_USE not in run.tags:
        run.delete_files(WEIGHTS)
