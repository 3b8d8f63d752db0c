"""What an MLproject file says."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from fsqa import folders
from fsqa.data.settings import by_yaml, read_settings, typed
from fsqa.errors import InputError, located, require_known, require_no_secret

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

    def parameters(self, entry_point: str) -> dict[str, dict[str, Any]]:
        require_known("entry_point", entry_point, self.entry_points)
        return self.entry_points[entry_point]

    def coerce(self, entry_point: str, name: str, value: Any, place: str, root: Path) -> Any:
        """A value in its parameter's type, which `mlflow run` does not check."""
        require_known(place, name, parameters := self.parameters(entry_point))
        try:
            require_no_secret(str(value), "have the project read it from an environment variable")
        except ValueError as error:
            raise InputError(f"{place}: {error}") from None
        kind = parameters[name]["type"]
        if value is None or isinstance(value, list | dict):  # A command line has only text.
            value = json.dumps(value, ensure_ascii=False)
        if kind == "path" and "://" not in str(value):
            path = (root / Path(str(value)).expanduser()).absolute()
            if not folders.locate(path).exists():
                raise InputError(f"{place}: no such file or folder: {path}")
            return str(path)
        if kind not in ("float", "int"):
            return value
        try:
            number = float(str(value))
        except ValueError:
            number = math.nan
        if not math.isfinite(number) or (kind == "int" and not number.is_integer()):
            raise InputError(
                f"{place}: must be {'a whole' if kind == 'int' else 'a'} number, not {value!r}"
            )
        # MLproject has no integer type of its own, so a "float" written as 3 stays 3.
        is_whole = kind == "int" or str(value).lstrip("-").replace("_", "").isdecimal()
        return int(number) if is_whole else number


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
    return read_project(
        folders.OWN_PROJECT, str(folders.OWN_PROJECT), str(folders.OWN_PROJECT), None
    )


def read_project(folder: Path, uri: str, path: str, commit: str | None) -> Project:
    # Its defaults have the values that `mlflow run` would give them.
    settings = typed(read_settings(project_file(folder), strict=False), by_yaml)
    with located(f"{uri}: MLproject"):
        file = _File.model_validate(settings)
    entry_points = {k: v.model_dump()["parameters"] for k, v in file.entry_points.items()}
    env_manager = None if settings.keys() & {"conda_env", "python_env", "docker_env"} else "local"
    name = str(file.name or Path(uri).name.removesuffix(".git"))
    return Project(name, uri, commit, path, env_manager, entry_points)
