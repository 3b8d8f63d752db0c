"""What an MLproject file says."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from fsqa import folders
from fsqa.data.settings import by_yaml, read_settings, typed
from fsqa.errors import InputError, located

OWN = "fsqa"


@dataclass(frozen=True)
class Project:
    name: str
    # Where it came from, without any password.
    uri: str
    commit: str | None
    # Where its files are: absolute, or relative to the home folder.
    path: str
    # None leaves the choice to MLflow, for a project that names an environment.
    env_manager: str | None
    # Each one's parameters, each with its "type" and its "default" or None.
    entry_points: dict[str, dict[str, dict[str, Any]]]

    @property
    def folder(self) -> Path:
        return folders.locate(folders.home() / self.path)


class _Parameter(BaseModel):
    type: Any = "string"
    default: Any = None


class _EntryPoint(BaseModel):
    parameters: dict[
        str, Annotated[_Parameter, BeforeValidator(lambda v: {"type": v} if type(v) is str else v)]
    ] = Field(default_factory=dict)


class _File(BaseModel):
    """No stricter than MLflow."""

    name: Any = None
    entry_points: dict[str, _EntryPoint] = Field(default_factory=dict)


def project_file(folder: Path) -> Path:
    for path in folder.glob("*"):
        if path.name.lower() == "mlproject":
            return path
    raise InputError(f"{folder}: has no MLproject file")


def own_project() -> Project:
    """fsqa's, whose MLproject file `make generate` writes from the recipes."""
    return read_project(folders.OWN_PROJECT)


def read_project(folder: Path, uri: str = "", path: str = "", commit: str | None = None) -> Project:
    uri, path = uri or str(folder), path or str(folder)
    # Its defaults have the values that `mlflow run` would give them.
    settings = typed(read_settings(project_file(folder), strict=False), by_yaml)
    with located(f"{uri}: MLproject"):
        file = _File.model_validate(settings)
    entry_points = {k: v.model_dump()["parameters"] for k, v in file.entry_points.items()}
    env_manager = None if settings.keys() & {"conda_env", "python_env", "docker_env"} else "local"
    name = str(file.name or Path(uri).name.removesuffix(".git"))
    return Project(name, uri, commit, path, env_manager, entry_points)
