"""From labelled questions to a promoted reader, by writing an ordinary study and running it."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import yaml

from fsqa.data.examples import digest
from fsqa.data.files import bare_name
from fsqa.data.settings import lossless, typed
from fsqa.data.splits import Split, load_labelled
from fsqa.data.tables import Data, stored
from fsqa.engine.devices import choose_runtime
from fsqa.errors import InputError
from fsqa.params import Hardware, TrainData
from fsqa.params.types import DEFAULT_MODELS, DISTILBERT_READER, split_paths
from fsqa.results import Results
from fsqa.study.run import run_study
from fsqa.study.spec import Spec, overridden

log = logging.getLogger(__name__)

BASES = (DISTILBERT_READER, DEFAULT_MODELS["reader"], "deepset/roberta-base-squad2")
MINUTES_PER_DOMAIN = 4
# Augmentation reads every passage five times over, which long ones allow only with time to spare.
_CHARACTERS_AUGMENTED_PER_SECOND = 300

_HEADER = "# Written by `fsqa fit` ({mark}). Edit it as you like, then: fsqa study run {file}\n"


def fit(
    data: Data,
    name: str | None = None,
    *,
    test: Data | None = None,
    models: Sequence[str | Path] = (),
    max_latency: float | None = None,
    time: str | float | None = None,
    overrides: Sequence[str] = (),
    encoding: str | None = None,
    columns: str | None = None,
    no_answer: str | None = None,
    dry_run: bool = False,
) -> dict[str, Any]:
    """Finds the best reader for labelled questions, registers it, and tries to promote it.

    It writes the study NAME.yaml, and gives what `run_study` gives, with the `file`. `models` are
    the bases to choose among, within `max_latency` milliseconds a question. `time` limits the
    search, as in "30m", and `overrides` are `KEY=VALUE` texts that change the study.
    """
    files, test = TrainData.parse({"train": stored(data)}).train, stored(test)
    name = name or re.sub(r"[^\w.-]+|^[.-]", "_", bare_name(split_paths(files)[0]))[:100]
    reading = {"test": test and str(test), "encoding": encoding, "columns": columns}
    reading["no_answer"] = no_answer
    settings = _settings(name, files, reading, models, max_latency, time, overrides)
    path = Path(f"{Spec.parse(settings).name}.yaml")
    earlier = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
    header, _, body = earlier.partition("\n")
    if earlier and digest(body) not in header:
        raise InputError(
            f"{path} exists, and was edited or not written by fit; "
            f"run it with `fsqa study run {path}`, or give another --name"
        )
    # A study that has begun keeps its search, whatever the time and the data allow now.
    augments = "augment_count" in body if earlier else _affords_augmentation(settings)
    if not augments and not any("augment_count" in override for override in overrides):
        settings.get("search", {}).pop("augment_count", None)
    text = yaml.safe_dump(
        settings, sort_keys=False, default_flow_style=None, width=100, allow_unicode=True
    )
    text = _HEADER.format(mark=digest(text), file=path) + text
    if dry_run:
        with TemporaryDirectory() as scratch:
            (draft := Path(scratch, path)).write_text(text, encoding="utf-8")
            return run_study(draft, data_dir=".", dry_run=True) | {"file": str(path)}
    path.write_text(text, encoding="utf-8")
    log.info(
        "wrote %s: screen %d bases, then cross-validate each domain, within %s",
        path,
        len(settings.get("screen", {}).get("models", ())),
        settings.get("timeout"),
    )
    try:
        return Results(run_study(path), file=str(path))
    except InputError:
        if earlier:  # It still describes the study of that name.
            path.write_text(earlier, encoding="utf-8")
        raise


def _settings(
    name: str,
    files: str,
    reading: dict[str, Any],
    models: Sequence[str | Path],
    max_latency: float | None,
    time: str | float | None,
    overrides: Sequence[str],
) -> dict[str, Any]:
    here = Path.cwd()
    paths = [
        p.relative_to(here) if isinstance(p, Path) and p.is_relative_to(here) else p
        for p in split_paths(files)
    ]
    params: dict[str, Any] = {"train": ",".join(map(str, paths))}
    params |= reading | {
        "folds": 4,
        "epochs": 3,
        "train_layers": 2,
        "answerless_windows": 1,
        "smart_epsilon": 0.01,
    }
    if _cpu_has_bf16():
        params["precision"] = "bf16"
    screen = {"models": [*map(str, models or BASES)], "max_latency": max_latency}
    settings: dict[str, Any] = {
        "name": name,
        "params": {key: value for key, value in params.items() if value is not None},
        "screen": {key: value for key, value in screen.items() if value is not None},
        "for_each": "domain",
        "configurations": [{"lr": 2e-4}, {"lr": 5e-4}, {"lr": 7e-5}],
        "search": {
            "lr": {"low": 3e-5, "high": 8e-4, "log": True},
            "smart_lambda": [0, 1],
            "augment_count": [0, 2],
        },
        "trials": 20,
        "patience": 2,
        "timeout": time,
        "keep": 1,
        "compose": True,
        "register": name,
        "promote": True,
    }
    settings = typed(overridden(settings, overrides), lossless)
    if not settings.get("timeout"):
        settings["timeout"] = f"{MINUTES_PER_DOMAIN * len(_labelled(settings).domains)}m"
    return settings


def _labelled(settings: dict[str, Any]) -> Split:
    given = {k: v for k, v in settings["params"].items() if k in TrainData.model_fields}
    data = TrainData.parse(given)
    return load_labelled(data.train, data.domain, data)


def _affords_augmentation(settings: dict[str, Any]) -> bool:
    characters = sum(map(len, {example.context for example in _labelled(settings).examples}))
    return characters <= _CHARACTERS_AUGMENTED_PER_SECOND * (Spec.parse(settings).timeout or 0)


def _cpu_has_bf16() -> bool:
    """Whether the work will run on a CPU with native bf16, which is about twice as fast."""
    cpu = torch.cpu.get_capabilities()
    native = cpu.get("avx512_bf16") or cpu.get("amx_bf16")
    return bool(native) and choose_runtime(Hardware()).device.type == "cpu"
