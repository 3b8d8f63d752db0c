"""The study that `fit` writes: for a reader, or for classification and regression."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from fsqa.data.files import file_name, list_files
from fsqa.data.settings import lossless, typed
from fsqa.data.splits import Split, load_labelled
from fsqa.data.task_guessing import guess_task, with_guessed_kind
from fsqa.data.texts import has_labels, is_tasks_file, read_tasks, read_texts
from fsqa.engine.devices import choose_runtime
from fsqa.errors import InputError
from fsqa.params import FileOptions, Hardware, TrainData
from fsqa.params.tasks import TaskSpec
from fsqa.params.types import DEFAULT_MODELS, DISTILBERT_READER, split_paths
from fsqa.study.spec import Spec, overridden

log = logging.getLogger(__name__)

READERS = (DISTILBERT_READER, DEFAULT_MODELS["reader"], "deepset/roberta-base-squad2")
SENTENCE_ENCODERS = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "intfloat/e5-small-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "intfloat/e5-base-v2",
)
# For each domain or task.
MINUTES = 4
# Augmentation reads every passage five times over, which long ones allow only with time to spare.
_CHARACTERS_AUGMENTED_PER_SECOND = 300
_TRAINING = {"folds": 4, "epochs": 3, "train_layers": 2, "smart_epsilon": 0.01}


def fit_settings(
    name: str,
    files: str,
    reading: dict[str, str],
    screen: dict[str, Any],
    time: str | float | None,
    overrides: Sequence[str],
) -> dict[str, Any]:
    """`reading` has any of `test` and the file options, and `screen` what was given of its keys."""
    tasks = _tasks_in(name, files, reading)
    settings = {"name": name, **(_for_tasks(tasks) if tasks else _for_reader(files, reading))}
    settings["screen"] |= screen
    settings |= {"trials": 20, "patience": 2, "timeout": time, "keep": 1}
    settings |= {"register": name, "promote": True}
    settings = typed(overridden(settings, overrides), lossless)
    parts = tasks or _labelled(settings).domains
    return settings | {"timeout": settings.get("timeout") or f"{MINUTES * len(parts)}m"}


def _for_reader(files: str, reading: dict[str, str]) -> dict[str, Any]:
    params = {"train": _relative(files), **reading, **_TRAINING, "answerless_windows": 1}
    return {
        "params": params | ({"precision": "bf16"} if _cpu_has_bf16() else {}),
        "screen": {"models": list(READERS)},
        "for_each": "domain",
        "configurations": [{"lr": 2e-4}, {"lr": 5e-4}, {"lr": 7e-5}],
        "search": {
            "lr": {"low": 3e-5, "high": 8e-4, "log": True},
            "smart_lambda": [0, 1],
            "augment_count": [0, 2],
        },
        "compose": True,
    }


def _for_tasks(tasks: dict[str, TaskSpec]) -> dict[str, Any]:
    def written(task: TaskSpec) -> dict[str, Any]:
        """Folds take the place of dev, which becomes the test set, or else is trained on."""
        has_test = task.test and has_labels(read_texts("", task, "test"))
        train, test = task.train, task.test if has_test else task.dev
        if train and task.dev and has_test:
            train = f"{train},{task.dev}"
        paths = {use: _relative(own) for use, own in {"train": train, "test": test}.items() if own}
        return task.model_dump(exclude_defaults=True, exclude={"dev", "test"}) | paths

    params = {"tasks": {name: written(task) for name, task in tasks.items()}}
    return {
        "entry_point": "train-smart",
        "params": params | _TRAINING | {"pooling": "mean", "pairs": "auto"},
        "screen": {"models": list(SENTENCE_ENCODERS)},
        "configurations": [{"lr": 1e-4}, {"lr": 3e-4}],
        "search": {"lr": {"low": 2e-5, "high": 5e-4, "log": True}, "smart_lambda": [0, 1]},
    }


def _tasks_in(name: str, files: str, reading: dict[str, str]) -> dict[str, TaskSpec]:
    """Those of a tasks file or of a table of texts. Empty if the files hold questions."""
    first, *others = list_files(files)
    if is_tasks_file(file_name(first)):
        if others or reading:
            extra = f"--{min(reading).replace('_', '-')}" if reading else others[0]
            raise InputError(f"{extra}: {first} says where the data is and how to read it")
        return read_tasks(str(first))
    options = FileOptions.parse({k: v for k, v in reading.items() if k != "test"})
    if options.no_answer or not (spec := guess_task(first, options)):
        return {}
    paths = {"train": files, "test": reading.get("test")}
    spec = with_guessed_kind(TaskSpec.parse(spec.model_dump() | paths))
    log.info(
        "%s of %s from %s; for another kind, --set params.tasks.%s.kind=KIND",
        spec.kind,
        spec.label,
        " and ".join(spec.text),
        task := name.replace(".", "_"),
    )
    return {task: spec}


def _relative(files: str) -> str:
    here = Path.cwd()
    return ",".join(
        str(p.relative_to(here) if isinstance(p, Path) and p.is_relative_to(here) else p)
        for p in split_paths(files)
    )


def _labelled(settings: dict[str, Any]) -> Split:
    given = {k: v for k, v in settings["params"].items() if k in TrainData.model_fields}
    data = TrainData.parse(given)
    return load_labelled(data.train, data.domain, data)


def affords_augmentation(settings: dict[str, Any]) -> bool:
    characters = sum(map(len, {example.context for example in _labelled(settings).examples}))
    return characters <= _CHARACTERS_AUGMENTED_PER_SECOND * (Spec.parse(settings).timeout or 0)


def _cpu_has_bf16() -> bool:
    """Whether the work will run on a CPU with native bf16, which is about twice as fast."""
    cpu = torch.cpu.get_capabilities()
    native = cpu.get("avx512_bf16") or cpu.get("amx_bf16")
    return bool(native) and choose_runtime(Hardware()).device.type == "cpu"
