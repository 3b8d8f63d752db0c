"""The entry points as Python functions. Each gives `{"run_id", "params", "metrics"}`."""

from collections.abc import Callable
from typing import Any

from fsqa.jobs.augment import augment as _augment
from fsqa.jobs.compose_moe import compose_moe as _compose_moe
from fsqa.jobs.context import Context
from fsqa.jobs.train_expert import train_expert as _train_expert
from fsqa.jobs.train_smart import train_smart as _train_smart
from fsqa.params import AugmentParams, ComposeParams, EntryPoint, ExpertParams, SmartParams
from fsqa.tracking.runs import Run


def _function(
    params: type[EntryPoint], job: Callable[[Any, Context], Run]
) -> Callable[..., dict[str, Any]]:
    def call(**values: Any) -> dict[str, Any]:
        return job(params.parse(values), Context()).summary()

    call.__doc__ = params.__doc__
    return call


augment = _function(AugmentParams, _augment)
train_expert = _function(ExpertParams, _train_expert)
train_smart = _function(SmartParams, _train_smart)
compose_moe = _function(ComposeParams, _compose_moe)
