"""Writes the files that follow from the code. A test fails when one is out of date."""

import json
import re
import tomllib
import typing
from pathlib import Path

import yaml
from sample import DOMAINS, sample

from fsqa.data.writers import squad_document
from fsqa.recipes import RECIPES

ROOT = Path(__file__).parent.parent
NOTICE = "Written by `make generate`; do not edit."


def conda_yaml() -> str:
    """Only python and pip, so that MLflow's uv and virtualenv managers can read it too."""
    pins = {
        line.partition("==")[0].lower().replace("_", "-"): line
        for line in (ROOT / "constraints.txt").read_text().splitlines()
    }
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    packages = "".join(f"      - {pins[re.split('[>=]', name)[0]]}\n" for name in needed)
    python = (ROOT / ".python-version").read_text().strip()
    return (
        f"# {NOTICE}\nname: fsqa\nchannels:\n  - conda-forge\n"
        f"dependencies:\n  - python={python}\n  - pip\n  - pip:\n{packages}"
    )


def mlproject() -> str:
    """MLflow checks no types, so all are strings and fsqa checks them."""
    entry_points = {}
    for name, (params, _) in RECIPES.items():
        parameters = {
            key: {"type": "string"}
            | ({} if f.is_required() else {"default": "" if f.default is None else str(f.default)})
            for key, f in params.model_fields.items()
        }
        options = " ".join(f"--{key.replace('_', '-')} {{{key}}}" for key in parameters)
        # Not the `fsqa` script: a cached environment could hold a stale copy of the package.
        entry_points[name] = {
            "parameters": parameters,
            "command": f"python -m fsqa {name} {options}",
        }
    settings = {"name": "fsqa", "conda_env": "conda.yaml", "entry_points": entry_points}
    return yaml.safe_dump(settings, sort_keys=False, default_flow_style=None, width=96)


# What Python callers may give, where that is more than the type of the checked value.
ACCEPTED = dict.fromkeys(("train", "dev", "test"), "Data") | {"experts": "str | Sequence[str]"}
ACCEPTED |= dict.fromkeys(("model", "augment_model", "output"), "str | Path")
ACCEPTED["tasks"] = "str | Path | dict[str, Any]"
API = """
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from fsqa.data.tables import Data
from fsqa.recipes import run_recipe
"""


def spelt(kind) -> str:
    if isinstance(kind, typing.Union):
        return " | ".join(map(spelt, typing.get_args(kind)))
    if typing.get_origin(kind) is typing.Annotated:
        return spelt(kind.__origin__)
    name = kind.__name__ if isinstance(kind, type) else str(kind).removeprefix("typing.")
    return name.replace("NoneType", "None")


def keyword(name, field) -> str:
    kind = field.annotation
    if name in ACCEPTED:
        kind = ACCEPTED[name] + (" | None" if field.default is None else "")
    else:
        kind = spelt(kind)
    default = "" if field.is_required() else f" = {field.default!r}"
    return f"    {name}: {kind}{default},\n".replace("'", '"')


def api() -> str:
    text = f'"""The entry points as functions. {NOTICE}"""\n{API}'
    for name, (params, _) in RECIPES.items():
        keywords = "".join(keyword(*item) for item in params.model_fields.items())
        text += (
            f"\n\ndef {name.replace('-', '_')}(\n    *,\n{keywords}) -> dict[str, Any]:\n"
            f'    """{params.__doc__}\n\n'
            f"    Gives the `run_id`, `params` and `metrics`. See `fsqa {name} --help`.\n"
            f'    """\n    return run_recipe("{name}", locals())\n'
        )
    return text


def stub() -> str:
    """The list of public names, with the entry points at its top."""
    names = sorted(name.replace("-", "_") for name in RECIPES)
    others = re.sub(r"from \.api .*\n", "", (ROOT / "fsqa/__init__.pyi").read_text())
    return "".join(f"from .api import {name} as {name}\n" for name in names) + others


def reference() -> str:
    lines = [
        f"<!-- {NOTICE} -->\n# Entry points\n",
        "Each is one MLflow run. A parameter such as `augment_count` is `--augment-count` on the",
        "command line, `-P augment_count=` for `mlflow run`, and the same name in a study file or",
        "in Python.",
    ]
    for name, (params, _) in RECIPES.items():
        lines += [f"\n## {name}\n\n{params.__doc__}\n", "| parameter | default | meaning |"]
        lines.append("| --- | --- | --- |")
        for key, field in params.model_fields.items():
            default = "" if field.default is None else f"`{field.default}`"
            default = "required" if field.is_required() else default
            lines.append(f"| `{key}` | {default} | {field.description} |")
    return "\n".join(lines) + "\n"


def generated() -> dict[str, str]:
    files = {
        "MLproject": f"# {NOTICE}\n{mlproject()}",
        "conda.yaml": conda_yaml(),
        "fsqa/api.py": api(),
        "fsqa/__init__.pyi": stub(),
        "docs/entry-points.md": reference(),
    }
    for domain in DOMAINS:
        for split, examples in sample(domain).items():
            text = json.dumps(squad_document(examples))
            files[f"studies/quickstart/{split}/{domain}.json"] = text + "\n"
    return files


if __name__ == "__main__":
    for name, text in generated().items():
        (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
        (ROOT / name).write_text(text, encoding="utf-8")
