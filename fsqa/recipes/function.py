"""A user's function as a recipe. It runs in the worker's own process."""

import json
import math
import operator
import re
import time
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from optuna import TrialPruned

from fsqa import folders, interrupts
from fsqa.errors import (
    FsqaError,
    InputError,
    Pruned,
    describe,
    is_hardware_fault,
    redact,
    require_no_secret,
)
from fsqa.projects.functions import Function, importing_from
from fsqa.projects.snapshot import files_digest, files_under
from fsqa.recipes.execution import Config, Prepared, Recipe, Result, Step, Trial
from fsqa.tracking.runs import Run

# The metric of a function that returns one number.
RETURNED = "value"
# The parameters that are taken to name data, where they name a file or a folder.
_DATA = re.compile(r"(\w+_)?(data|dataset|train|dev|val|valid|validation|test)(_(file|path|dir))?")
_WHOLE = re.compile(r"0|-?[1-9]\d*")
_FLUSH_SECONDS = 0.5


class FunctionRecipe(Recipe[Config]):
    """With a `seed`, the function gets one even if the study sets none."""

    def __init__(self, function: Function, seed: int | None = None) -> None:
        self.function, self.name = function, function.name
        self.defaults = {} if seed is None else {"seed": seed}

    def coerce(self, name: str, value: Any, place: str, root: Path) -> Any:
        try:
            text = json.dumps(value, allow_nan=False, default=lambda item: item.tolist())
            require_no_secret(text, "have the function read it from an environment variable")
        except AttributeError, TypeError:
            raise InputError(
                f"{place}: {value!r:.60} cannot be recorded; give numbers, text, true or false, "
                "null, or lists and dicts of those, and have the function look up anything else"
            ) from None
        except ValueError as error:
            raise InputError(f"{place}: {error}") from None
        if isinstance(value, str) and value and _DATA.fullmatch(name):
            path = (root / Path(value).expanduser()).absolute()
            # A bare word may be a data set's name, whose folder the function itself makes.
            here = folders.locate(path)
            return str(path) if here.is_file() or ("/" in value and here.is_dir()) else value
        return json.loads(text)

    def parse(self, values: Config, source: str = "", key: str = "") -> Config:
        return self.defaults | values

    def prepare(self, params: Config) -> Prepared[Config]:
        function = self.function
        config: Config = {"entry_point": self.name, "params": params}
        config["function"] = {"reference": function.reference, "folder": str(function.folder)}
        if function.reference and function.reference.rpartition(":")[0].endswith(".py"):
            config["function"]["reference"] = Path(function.reference).name
        tags = {"mlflow.source.name": function.reference or self.name}
        return Prepared(params, self.name, tags | {"fsqa.function": function.version}, config)

    def run(self, prepared: Prepared[Config], run: Run, trial: Trial | None) -> Result:
        paths = {k: str(folders.locate(path)) for k, path in _paths(prepared.params).items()}
        report, failure = _Reporter(run, trial or Trial()), None
        try:
            with run.active(), importing_from(self.function.folder):
                report.final(
                    self.function.call(
                        {k: _unpacked(v) for k, v in prepared.params.items()} | paths, report
                    )
                )
        except TrialPruned:
            report.stop = Pruned("the function pruned it")
        except (Exception, SystemExit) as error:
            # If the store is down, the next write says so. Any other service is the function's own.
            if is_hardware_fault(error):
                raise
            failure = (
                f"it called exit({error})" if isinstance(error, SystemExit) else describe(error)
            )
            if not report.stop:
                run.log_text("traceback.txt", redact(traceback.format_exc()))
        finally:
            report.flush()
        # Even if the function caught it.
        if report.stop:
            raise report.stop
        if failure:
            raise FsqaError(failure)
        return Result(run, report.curves)

    def fingerprint(self, params: Config) -> dict[str, Any]:
        contents = self.data_digests(params)
        values = {f"params.{name}": value for name, value in (params | contents).items()}
        return values | {"the function's code": self.function.version}

    def data_digests(self, params: Config) -> dict[str, str]:
        return {name: files_digest(folders.locate(path)) for name, path in _paths(params).items()}

    def local_files(self, params: Config) -> dict[Path, list[Path]]:
        found = {path: files_under(path) for path in _paths(params).values()}
        folder, files = self.function.folder, list(self.function.files)
        return found | ({folder: files} if folder and files else {})


def _unpacked(value: Any) -> Any:
    """A copy, with the whole-number keys that JSON made into text, as in a `class_weight`."""
    if isinstance(value, dict):
        return {(int(k) if _WHOLE.fullmatch(k) else k): _unpacked(v) for k, v in value.items()}
    return [*map(_unpacked, value)] if isinstance(value, list) else value


def _paths(params: Config) -> dict[str, Path]:
    named = {k: Path(v) for k, v in params.items() if isinstance(v, str) and _DATA.fullmatch(k)}
    return {
        k: path for k, path in named.items() if path.is_absolute() and folders.locate(path).exists()
    }


class _Reporter:
    """The function's `report`. Steps that come quickly are written to MLflow together."""

    def __init__(self, run: Run, trial: Trial) -> None:
        self._run, self._trial = run, trial
        self.curves: dict[str, dict[int, float]] = {}
        self.stop: Exception | None = None
        self._waiting: list[tuple[str, float, float, int]] = []
        self._flushed = time.time()

    def __call__(self, step: int, **metrics: float) -> None:
        """Logs a step, and raises if the trial is pruned."""
        interrupts.check()
        if self.stop:
            raise self.stop
        try:
            number = operator.index(step)
        except TypeError:
            raise FsqaError(f"report: the step must be a whole number, not {step!r:.60}") from None
        self._add(number, metrics)
        if time.time() - self._flushed > _FLUSH_SECONDS:
            try:
                self.flush()
            except Exception as error:
                self.stop = error
                raise
        if (metric := self._trial.metric) in metrics:
            if not math.isfinite(value := self.curves[metric][number]):
                self.stop = FsqaError(f"{metric} is {value} at step {number}")
            elif self._trial.report(Step(number, value, others=self._latest())):
                self.stop = Pruned(f"pruned after step {number}")
        if self.stop:
            raise self.stop

    def final(self, returned: Any) -> None:
        """Logs what the function returned, after any other value that it reported for it."""
        if returned is None:
            return
        last = max((max(curve) for curve in self.curves.values()), default=0)
        for name, value in (
            returned if isinstance(returned, Mapping) else {RETURNED: returned}
        ).items():
            if (reported := self.curves.get(name, {}).get(last)) != _number(name, value):
                self._add(last + (reported is not None), {name: value})

    def _latest(self) -> dict[str, float]:
        known = (name for name in self._trial.other_metrics if name in self.curves)
        return {name: next(reversed(self.curves[name].values())) for name in known}

    def _add(self, step: int, metrics: Mapping[str, Any]) -> None:
        for name, value in metrics.items():
            self.curves.setdefault(name, {})[step] = number = _number(name, value)
            self._waiting.append((str(name), number, time.time(), step))

    def flush(self) -> None:
        if self._waiting:
            self._run.log_points(self._waiting)
        self._waiting, self._flushed = [], time.time()


def _number(name: str, value: Any) -> float:
    try:
        return float(value)
    except TypeError, ValueError:
        raise FsqaError(
            f"the metric {name} must be a number, not {value!r:.60}; a function returns "
            "nothing, one number, or a dict of numbers"
        ) from None
