"""What a recipe is, and running one on an MLflow run."""

import os
import socket
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from filelock import FileLock, Timeout

from fsqa import folders, interrupts
from fsqa.data.examples import digest
from fsqa.params import implied_values
from fsqa.recipes import RECIPES
from fsqa.stats.comparison import Rows
from fsqa.tracking import store
from fsqa.tracking.attempts import RunKey, ending
from fsqa.tracking.runs import CONFIG, ENTRY_POINT, Run
from fsqa.tracking.scores import DevBaseline

# Values by parameter.
Config = dict[str, Any]
# What a trainer logs of its kept model: the time of one example on its own, and the weights' size.
LATENCY, SIZE = COSTS = "latency_ms", "size_mb"
# On a trial, and on its run, that ended as its untrained base for lack of time.
GIVEN_UP = "fsqa.given_up"


@dataclass(frozen=True)
class Prepared[P]:
    """Work that has been checked against its data and its model, and is ready to run."""

    params: P
    run_name: str
    tags: Mapping[str, str]
    # What repeats it: its `entry_point`, its `params`, and anything else that its recipe needs.
    config: dict[str, Any]
    # By use: "train", "dev" and "test", each followed by "/TASK" where there are tasks.
    data: Mapping[str, Any] = field(default_factory=dict)
    # The metrics that it will log, where that is known.
    metrics: Sequence[str] = ()
    # What shapes its result beside the parameters, such as digests of its data and its base.
    digests: Mapping[str, Any] = field(default_factory=dict)
    # Relative to other work of the same recipe, for estimating the time left.
    cost: float = 1
    # The parameters that are switched off, which MLflow's tables should not show.
    unused: Sequence[str] = ()

    @property
    def run_tags(self) -> dict[str, str]:
        return {**self.tags, ENTRY_POINT: self.config["entry_point"]}

    def splits(self, *uses: str) -> dict[str, Any]:
        return {use: split for use, split in self.data.items() if use.startswith(uses)}

    def examples(self, use: str) -> list[Any]:
        return [example for split in self.splits(use).values() for example in split.examples]


@dataclass(frozen=True)
class Step:
    number: int
    # Of the study's objective.
    value: float
    # The number of the last step, and the training loss, where the recipe knows them.
    last: int | None = None
    loss: float | None = None
    # Where the step is a fold: the per-example scores so far, for a paired comparison.
    rows: Rows = ()
    # The latest values of the study's other metrics, where the recipe has them.
    others: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Trial:
    """What a study tells a recipe. A trial is never scored on test data."""

    # The study's objective.
    metric: str = ""
    # Takes each step, and says whether to prune the run.
    report: Callable[[Step], bool] = lambda step: False
    baseline: DevBaseline | None = None
    # Those of the study's further objectives and constraints.
    other_metrics: Sequence[str] = ()
    # Takes the result of a run that is about to end, and says whether its weights are wanted.
    keeps: Callable[[Result], bool] = lambda result: True
    # Takes the seconds of work left and a test of whether training is ahead, and says if to go on.
    affords: Callable[[float, Callable[[], bool]], bool] = lambda seconds, is_ahead: True


@dataclass(frozen=True)
class Result:
    run: Run
    # The metrics that the recipe has at hand, each by step.
    curves: Mapping[str, dict[int, float]] = field(default_factory=dict)

    def history(self, metric: str) -> dict[int, float]:
        return self.curves.get(metric) or self.run.history(metric)


class Recipe[P](Protocol):
    name: str
    # The value of each parameter that is left out.
    defaults: Config
    # Whether no other code uses its run while it works, so that writes can be held back.
    is_sole_writer: bool = False

    def coerce(self, name: str, value: Any, place: str, root: Path) -> Any:
        """One value in its parameter's type, with paths taken from `root`. Errors name `place`."""

    def parse(self, values: Config, source: str = "", key: str = "") -> P:
        """Checks that the values are complete and go together. Errors name `source` and `key`."""

    def prepare(self, params: P) -> Prepared[P]:
        """Refuses whatever can be known to fail, and starts no run."""

    def run(self, prepared: Prepared[P], run: Run, trial: Trial | None) -> Result:
        """Does the work. Raises `Pruned` if the trial is pruned."""

    def baseline(self, prepared: Prepared[P]) -> DevBaseline | None:
        """What its trials have to beat."""
        return None

    def fingerprint(self, params: P) -> dict[str, Any]:
        """What must stay the same for trials to be comparable. A parameter's key is params.NAME."""
        return {}

    def data_digests(self, params: P) -> dict[str, str]:
        """By parameter, for a user's code whose parameters name its data."""
        return {}

    def local_files(self, params: P) -> dict[Path, list[Path]]:
        """Each file or folder that a worker elsewhere needs, with the files to send for it."""
        return {}


def execute[P](
    recipe: Recipe[P], prepared: Prepared[P], run: Run | None = None, trial: Trial | None = None
) -> Result:
    """Logs the parameters, runs the recipe, and ends the run. A study opens `run` itself."""
    with interrupts.deferred(), ExitStack() as stack:
        run = stack.enter_context(ending(run or _own_run(prepared, stack)))
        if trial and recipe.is_sole_writer:
            stack.enter_context(run.batching())
        used = {k: v for k, v in prepared.config["params"].items() if k not in prepared.unused}
        run.log_params(used, prepared.run_tags)
        run.log_json(CONFIG, prepared.config)
        return recipe.run(prepared, run, trial)


def _own_run[P](prepared: Prepared[P], locks: ExitStack) -> Run:
    """The same command in the same folder continues its earlier attempt, unless that is running."""
    if inherited := os.environ.pop("MLFLOW_RUN_ID", None):  # Under `mlflow run`.
        return Run(inherited)
    key = digest([prepared.config, prepared.digests, socket.gethostname(), str(folders.home())])
    store.require_writable()
    try:
        locks.enter_context(FileLock(folders.state() / "locks" / key, blocking=False))
    except Timeout:
        key = uuid.uuid4().hex
    return RunKey(os.environ.get("MLFLOW_EXPERIMENT_NAME") or "fsqa", prepared.run_name, key).open()


def stored_params(run: Run) -> Config:
    """The parameters that repeat a run, those that fsqa has gained since included."""
    config = run.read_json(CONFIG)
    if config.keys() & {"project", "function"}:
        return config["params"]
    return config["params"] | implied_values(RECIPES[config["entry_point"]][0], config["params"])
