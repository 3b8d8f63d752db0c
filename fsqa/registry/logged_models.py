"""Logging a model so that plain MLflow can load it."""

import warnings
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.pyfunc
from mlflow import entities
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType

from fsqa.answering.options import OPTION_NAMES
from fsqa.folders import PACKAGE
from fsqa.models import Model
from fsqa.tracking import store
from fsqa.tracking.provenance import CODE_DIGEST, PROCESS, code_tags, source_digest, this_process
from fsqa.tracking.runs import Run
from fsqa.tracking.weights import MODEL_ID, find_version

_REQUIREMENTS = (
    "huggingface-hub lazy-loader mlflow numpy pandas platformdirs psutil pydantic safetensors "
    "tokenizers pyyaml scikit-learn scipy torch transformers pystemmer sentencex mmh3"
)


# What MLflow runs to load a model. It has to go on working beside any later fsqa.
_ENTRY_SCRIPT = """from mlflow.models import set_model

from fsqa.serving.pyfunc import FsqaModel

set_model(FsqaModel())
"""


def _signature(model: Model) -> ModelSignature:
    inputs = [ColSpec("string", name) for name in model.required_fields]
    # Of any type, since ids may be numbers, and pandas makes a blank column one of floats.
    optional = (*model.optional_fields, "id", *OPTION_NAMES)
    inputs += [ColSpec(AnyType(), name, required=False) for name in optional]
    outputs = [ColSpec(kind or AnyType(), name) for name, kind in model.output_types.items()]
    outputs.append(ColSpec(AnyType(), "alternatives", required=False))
    params = [ParamSpec("top_k", "long", 1), ParamSpec("min_confidence", "double", 0.0)]
    return ModelSignature(Schema([*inputs]), Schema([*outputs]), ParamSchema(params))


@store.as_default()
def log_model(run: Run, model: Model) -> None:
    """Logs a model that stands alone: its base, and fsqa's code, are inside it."""
    with TemporaryDirectory() as scratch, warnings.catch_warnings():
        # With an example, MLflow would load the whole model again to try it.
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        model.save(folder := Path(scratch, "model"), standalone=True)
        (script := Path(scratch, "load_fsqa.py")).write_text(_ENTRY_SCRIPT)
        tags = {PROCESS: this_process(), CODE_DIGEST: code_tags()[CODE_DIGEST]}
        experiment = run.fetch().info.experiment_id
        logged = store.client(create=True).create_logged_model(experiment, "model", run.id, tags)
        mlflow.models.Model.log(
            artifact_path=None,
            flavor=mlflow.pyfunc,
            run_id=run.id,
            model_id=logged.model_id,
            # MLflow would show the run's metrics at this step, by default epoch 0, as the model's.
            step=-1,
            python_model=str(script),
            artifacts={"model": str(folder)},
            code_paths=[str(PACKAGE)],
            signature=_signature(model),
            # A local suffix such as "+cpu" names a build that PyPI does not have.
            pip_requirements=[
                f"{n}=={version(n).partition('+')[0]}" for n in _REQUIREMENTS.split()
            ],
        )
    run.set_tags({MODEL_ID: logged.model_id})


def has_altered_code(uri: str) -> bool:
    """Whether a version's copy of fsqa differs from the one that was logged with it."""
    model = store.client().get_logged_model(str(find_version(uri).source).removeprefix("models:/"))
    if CODE_DIGEST not in model.tags:
        return False
    code = store.local_folder(f"{model.artifact_location}/code")
    return source_digest(code) != model.tags[CODE_DIGEST]


def delete_model(model: entities.LoggedModel) -> None:
    store.artifacts(model.artifact_location).delete_artifacts()
    if (run := Run(str(model.source_run_id))).tags.get(MODEL_ID) == model.model_id:
        run.delete_tag(MODEL_ID)
