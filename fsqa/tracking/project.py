"""fsqa's own MLproject file, written from the parameter definitions."""

from typing import Any

import yaml

from fsqa.params import ENTRY_POINTS, EntryPoint


def mlproject() -> str:
    entry_points = {name: _entry_point(params) for name, params in ENTRY_POINTS.items()}
    project = {"name": "fsqa", "conda_env": "conda.yaml", "entry_points": entry_points}
    return yaml.safe_dump(project, sort_keys=False, default_flow_style=None, width=96)


def _entry_point(params: type[EntryPoint]) -> dict[str, Any]:
    """MLflow checks no types, so all are strings and fsqa checks them."""
    parameters = {
        name: {"type": "string"}
        | ({} if f.is_required() else {"default": "" if f.default is None else str(f.default)})
        for name, f in params.model_fields.items()
    }
    options = " ".join(f"--{name.replace('_', '-')} {{{name}}}" for name in parameters)
    # Not the `fsqa` script: a cached environment could hold a stale copy of the package.
    return {"parameters": parameters, "command": f"python -m fsqa {params.entry_point} {options}"}
