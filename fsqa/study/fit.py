"""From labelled examples to a promoted model, by writing an ordinary study and running it."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from fsqa.data.columns import NameFault
from fsqa.data.examples import digest
from fsqa.data.files import bare_name
from fsqa.data.tables import Data, stored
from fsqa.data.texts import is_tasks_file
from fsqa.errors import InputError
from fsqa.params import TrainData
from fsqa.params.types import split_paths
from fsqa.results import Results
from fsqa.study.fit_settings import affords_augmentation, fit_settings
from fsqa.study.run import run_study
from fsqa.study.spec import Spec

log = logging.getLogger(__name__)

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
    """Finds the best model for labelled questions or texts, registers it, and tries to promote it.

    It writes the study NAME.yaml, and gives what `run_study` gives, with the `file`. `models` are
    the bases to choose among, within `max_latency` milliseconds an example. `time` limits the
    search, as in "30m", and `overrides` are `KEY=VALUE` texts that change the study.
    """
    files, test = TrainData.parse({"train": stored(data)}).train, stored(test)
    name = name or _name_after(split_paths(files)[0])
    reading = {"test": test and str(test), "encoding": encoding, "columns": columns}
    reading["no_answer"] = no_answer
    screen = {"models": [*map(str, models)] or None, "max_latency": max_latency}
    with nullcontext() if is_tasks_file(files) else _naming_columns():
        settings = fit_settings(name, files, _given(reading), _given(screen), time, overrides)
    path = Path(f"{Spec.parse(settings).name}.yaml")
    if path.absolute() in split_paths(files):
        raise InputError(f"the study would be written over {path}; give another --name")
    earlier = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
    header, _, body = earlier.partition("\n")
    if earlier and digest(body) not in header:
        raise InputError(
            f"{path} exists, and was edited or not written by fit; "
            f"run it with `fsqa study run {path}`, or give another --name"
        )
    search = settings.get("search") or {}
    if "augment_count" in search and not any("augment_count" in one for one in overrides):
        # A study that has begun keeps its search, whatever the time and the data allow now.
        augments = "augment_count" in body if earlier else affords_augmentation(settings)
        if not augments:
            del search["augment_count"]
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
        "wrote %s: screen %d bases, then cross-validate, within %s",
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


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _name_after(data: Path | str) -> str:
    name = re.sub(r"[^\w.-]+|^[.-]", "_", re.sub(r"(?i)\.ya?ml$", "", bare_name(data)))[:96]
    # The study's file must not take the place of a tasks file.
    return f"{name}-fit" if is_tasks_file(str(data)) else name


@contextmanager
def _naming_columns() -> Iterator[None]:
    """A table whose columns are unknown may hold either kind of data."""
    try:
        yield
    except NameFault as error:
        hint = "For texts with labels, give --columns text=NAME,label=NAME"
        raise InputError(f"{error}\n{hint}") from None
