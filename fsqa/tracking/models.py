"""Weights on a run, and logged MLflow models."""

import warnings
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow.pyfunc
from mlflow import entities
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, Schema
from mlflow.types.schema import AnyType

from fsqa.engine.manifest import SAVED_INSIDE
from fsqa.errors import InputError
from fsqa.folders import PACKAGE
from fsqa.multitask.saved import save_multitask
from fsqa.qa.mixture import Mixture
from fsqa.qa.saved import save_mixture
from fsqa.tracking import saved, store
from fsqa.tracking.provenance import CODE_DIGEST, PROCESS, code_tags, source_digest, this_process
from fsqa.tracking.registry import add_version, find_version
from fsqa.tracking.runs import Run

# The artifact folder of a trainer's kept weights.
WEIGHTS = "weights"
# The id of the run's logged model, set once all of its files are stored.
_MODEL = "fsqa.model_id"
# On a run whose weights another run builds on.
_IN_USE = "fsqa.in_use"
# On a trial that fell outside its study's best `keep`.
DROPPED = "fsqa.dropped"

_REQUIREMENTS = (
    "huggingface-hub mlflow numpy pandas platformdirs psutil pydantic safetensors tokenizers "
    "pyyaml scikit-learn scipy torch transformers"
)


def _columns(required: dict[str, Any], optional: tuple[str, ...] = ()) -> Schema:
    columns = [ColSpec(kind, name) for name, kind in required.items()]
    # Of any type, since ids may be numbers, and pandas makes a blank column one of floats.
    return Schema([*columns, *(ColSpec(AnyType(), name, required=False) for name in optional)])


_QA_SIGNATURE = ModelSignature(
    _columns({"question": "string", "context": "string"}, ("domain", "id")),
    _columns(
        {"id": "string", "answer": "string", "start": "long", "end": "long"}
        | {"score": "double", "expert": "string"}
    ),
)
_MULTITASK_SIGNATURE = ModelSignature(
    _columns({"task": "string", "text": "string"}, ("text_pair", "id")),
    _columns({"id": "string", "task": "string", "prediction": AnyType(), "score": "double"}),
)


@store.as_default()
def log_model(run: Run, model: saved.Model) -> None:
    """Logs a model that stands alone: its base, and fsqa's code, are inside it."""
    with TemporaryDirectory() as scratch, warnings.catch_warnings():
        # With an example, MLflow would load the whole model again to try it.
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        folder = Path(scratch, "model")
        if isinstance(model, Mixture):
            save_mixture(model, folder, with_base=True)
        else:
            save_multitask(model, folder)
        tags = {PROCESS: this_process(), CODE_DIGEST: code_tags()[CODE_DIGEST]}
        experiment = run.fetch().info.experiment_id
        logged = store.client(create=True).create_logged_model(experiment, "model", run.id, tags)
        Model.log(
            artifact_path=None,
            flavor=mlflow.pyfunc,
            run_id=run.id,
            model_id=logged.model_id,
            python_model=str(Path(__file__).with_name("served.py")),
            artifacts={"model": str(folder)},
            code_paths=[str(PACKAGE)],
            signature=_QA_SIGNATURE if isinstance(model, Mixture) else _MULTITASK_SIGNATURE,
            # A local suffix such as "+cpu" names a build that PyPI does not have.
            pip_requirements=[
                f"{n}=={version(n).partition('+')[0]}" for n in _REQUIREMENTS.split()
            ],
        )
    run.set_tags({_MODEL: logged.model_id})


def has_model(run: Run) -> bool:
    return _MODEL in run.tags


def has_weights(run: Run) -> bool:
    return has_model(run) or WEIGHTS in run.list_files()


def register(run: Run, name: str) -> int:
    """Makes the run's logged model the challenger of `name`, and gives its version."""
    return add_version(run, run.tags[_MODEL], name)


def find_saved(name: str) -> tuple[str, Path]:
    """The lasting name and the folder of a run id or of a `models:/` address."""
    if name.startswith("models:/"):
        found = find_version(name)
        model = str(found.source).removeprefix("models:/")
        return f"models:/{found.name}/{found.version}", _model_folder(model)
    run = Run(name)
    if WEIGHTS in run.list_files() and run.status == "FINISHED":
        return run.id, run.folder(WEIGHTS)
    if has_model(run):
        return run.id, _model_folder(run.tags[_MODEL])
    raise InputError(
        f"the run {run.id} has no weights: it trained none, did not finish, "
        "or was not among its study's best `keep` trials"
    )


def _model_folder(model_id: str) -> Path:
    location = store.client().get_logged_model(model_id).artifact_location
    return store.local_folder(f"{location}/{SAVED_INSIDE}")


def has_altered_code(uri: str) -> bool:
    """Whether a version's copy of fsqa differs from the one that was logged with it."""
    model = store.client().get_logged_model(str(find_version(uri).source).removeprefix("models:/"))
    if CODE_DIGEST not in model.tags:
        return False
    code = store.local_folder(f"{model.artifact_location}/code")
    return source_digest(code) != model.tags[CODE_DIGEST]


def protect_weights(run: Run) -> None:
    if run.exists:
        run.set_tags({_IN_USE: "true"})


def discard_weights(run: Run) -> None:
    """Unless another run builds on them, in which case `fsqa gc` frees them once none does."""
    run.set_tags({DROPPED: "true"})
    if _IN_USE not in run.tags:
        run.delete_files(WEIGHTS)


def model_id_of(run: entities.Run) -> str | None:
    return run.data.tags.get(_MODEL)


def model_size(model: entities.LoggedModel) -> int:
    return store.artifact_bytes(store.artifacts(model.artifact_location))


def delete_model(model: entities.LoggedModel) -> None:
    store.artifacts(model.artifact_location).delete_artifacts()
    if (run := Run(str(model.source_run_id))).tags.get(_MODEL) == model.model_id:
        run.delete_tag(_MODEL)
