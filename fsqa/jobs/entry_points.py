"""The entry points as Python functions. Each gives `{"run_id", "params", "metrics"}`."""

from collections.abc import Callable
from typing import Any

from fsqa.jobs.augment import augment as _augment
from fsqa.jobs.compose_moe import compose_moe as _compose_moe
from fsqa.jobs.context import Context
from fsqa.jobs.train_expert import train_expert as _train_expert
from fsqa.jobs.train_smart import train_smart as _train_smart
from fsqa.params import (
    ENTRY_POINTS,
)
from fsqa.tracking.runs import Run

JOBS: dict[str, Callable[[Any, Context], Run]] = {
    "augment": _augment,
    "train-expert": _train_expert,
    "compose-moe": _compose_moe,
    "train-smart": _train_smart,
}


def _function(name: str) -> Callable[..., dict[str, Any]]:
    def call(**values: Any) -> dict[str, Any]:
        return JOBS[name](ENTRY_POINTS[name].parse(values), Context()).summary()

    call.__doc__ = ENTRY_POINTS[name].__doc__
    return call


augment, train_expert, compose_moe, train_smart = map(_function, JOBS)
