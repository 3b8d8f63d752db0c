"""Writes the files that follow from the code. A test fails when one is out of date."""

import json
import re
import tomllib
from pathlib import Path

from sample import DOMAINS, sample

from fsqa.data.squad import squad_document
from fsqa.params import ENTRY_POINTS
from fsqa.tracking.project import mlproject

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
    return (
        f"# {NOTICE}\nname: fsqa\nchannels:\n  - conda-forge\n"
        f"dependencies:\n  - python=3.11\n  - pip\n  - pip:\n{packages}"
    )


def reference() -> str:
    lines = [
        f"<!-- {NOTICE} -->\n# Entry points\n",
        "Each is one MLflow run. A parameter such as `augment_count` is `--augment-count` on the",
        "command line, `-P augment_count=` for `mlflow run`, and the same name in a study file or",
        "in Python.",
    ]
    for name, params in ENTRY_POINTS.items():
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
