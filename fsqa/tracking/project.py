"""What an MLproject file says, and fsqa's own, written from the parameter definitions."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, BeforeValidator, Field

from fsqa import folders
from fsqa.data.settings import read_settings
from fsqa.errors import InputError, located, redact, require_known
from fsqa.params import ENTRY_POINTS, EntryPoint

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
        """The checks that `mlflow run` does not make. A relative path is taken from `root`."""
        require_known(place, name, parameters := self.parameters(entry_point))
        if redact(str(value)) != str(value):
            raise InputError(
                f"{place}: {redact(str(value))} holds a secret, which every run would record; "
                "have the project read it from an environment variable"
            )
        kind = parameters[name]["type"]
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
        return int(number) if kind == "int" or str(value).lstrip("-").isdecimal() else number

    def require_complete(self, entry_point: str, names: set[str]) -> None:
        for name, parameter in self.parameters(entry_point).items():
            if parameter["default"] is None and name not in names:
                raise InputError(f"params.{name}: has no default, so it needs a value")


class _Parameter(BaseModel):
    type: str = "string"
    default: bool | int | float | str | None = None


class _EntryPoint(BaseModel):
    command: str
    parameters: dict[
        str, Annotated[_Parameter, BeforeValidator(lambda v: {"type": v} if type(v) is str else v)]
    ] = Field(default_factory=dict)


class _File(BaseModel):
    name: str | None = None
    entry_points: dict[str, _EntryPoint] = Field(min_length=1)


def project_file(folder: Path) -> Path:
    for path in folder.glob("*"):
        if path.name.lower() == "mlproject":
            return path
    raise InputError(f"{folder}: has no MLproject file")


def read_project(folder: Path, uri: str, path: str, commit: str | None) -> Project:
    return _project(read_settings(project_file(folder)), uri, path, commit)


def own_project() -> Project:
    return _project(_own_settings(), str(folders.OWN_PROJECT), str(folders.OWN_PROJECT), None)


def _project(settings: dict[str, Any], uri: str, path: str, commit: str | None) -> Project:
    with located(f"{uri}: MLproject"):
        file = _File.model_validate(settings)
    entry_points = {k: v.model_dump()["parameters"] for k, v in file.entry_points.items()}
    env_manager = None if settings.keys() & {"conda_env", "python_env", "docker_env"} else "local"
    name = file.name or Path(uri).name.removesuffix(".git")
    return Project(name, uri, commit, path, env_manager, entry_points)


def mlproject() -> str:
    return yaml.safe_dump(_own_settings(), sort_keys=False, default_flow_style=None, width=96)


def _own_settings() -> dict[str, Any]:
    entry_points = {name: _own_entry_point(params) for name, params in ENTRY_POINTS.items()}
    return {"name": OWN, "conda_env": "conda.yaml", "entry_points": entry_points}


def _own_entry_point(params: type[EntryPoint]) -> dict[str, Any]:
    """MLflow checks no types, so all are strings and fsqa checks them."""
    parameters = {
        name: {"type": "string"}
        | ({} if f.is_required() else {"default": "" if f.default is None else str(f.default)})
        for name, f in params.model_fields.items()
    }
    options = " ".join(f"--{name.replace('_', '-')} {{{name}}}" for name in parameters)
    # Not the `fsqa` script: a cached environment could hold a stale copy of the package.
    return {"parameters": parameters, "command": f"python -m fsqa {params.entry_point} {options}"}
