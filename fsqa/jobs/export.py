"""Models as plain transformers folders."""

import json
import re
import shutil
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fsqa.engine.checkpoints import save_pretrained
from fsqa.errors import InputError
from fsqa.jobs.use import load_model
from fsqa.multitask.saved import save_multitask
from fsqa.qa.mixture import Mixture


def export_model(model: str | Path, output: str | Path) -> dict[str, Any]:
    """Writes a folder for each expert, and gives the folder of each domain."""
    folder = Path(output).expanduser().absolute()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"--output: {folder} exists and is not an empty folder")
    loaded = load_model(model, device="cpu")
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=".") as scratch:
        if isinstance(loaded, Mixture):
            names = _export_experts(loaded, Path(scratch))
        else:
            save_multitask(loaded, Path(scratch))
            names = ["encoder"]
        for path in Path(scratch).iterdir():
            shutil.move(path, folder)
    return {"output": str(folder), "folders": [str(folder / name) for name in names]}


def _export_experts(mixture: Mixture, folder: Path) -> list[str]:
    names = {}
    for expert in mixture.experts:
        name = re.sub(r"[^\w-]+", "_", expert.name)[:80]
        while (folder / name).exists():
            name += "_"
        save_pretrained(expert.reader.module, mixture.base.tokenizer, folder / name)
        names[expert] = name
    index = {
        "domains": {domain: names[expert] for domain, expert in mixture.routes.items()},
        "other_domains": mixture.fallback and names[mixture.fallback],
        "max_length": mixture.windowing.max_length,
        "overlap": mixture.windowing.overlap,
        "experts": {
            name: {"max_answer_length": len(e.decoding.length_prior)} | asdict(e.decoding)
            for e, name in names.items()
        },
    }
    (folder / "experts.json").write_text(json.dumps(index, indent=2), encoding="utf-8")
    return list(names.values())
