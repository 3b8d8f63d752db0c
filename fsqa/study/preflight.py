"""Trying the edges of a study's space against its data, models and device, before any work."""

from typing import TYPE_CHECKING, Any

from fsqa.data.splits import labelled, require_routable
from fsqa.errors import InputError, require_known
from fsqa.params import DATA_PARAMS, Hardware, Windowing
from fsqa.recipes.execution import COSTS, Config, Prepared

if TYPE_CHECKING:
    from fsqa.study.plan import Plan

# The name of a study's only search.
ALL = "all"


def preflight(plan: Plan) -> dict[str, Prepared[Any]]:
    """Each search's name, with its first configuration prepared on the CPU."""
    spec, first, names = plan.spec, plan.space.first(), [ALL]
    if spec.promote and not spec.register_as:
        raise InputError("promote: give `register` too, the name of the model to promote")
    if plan.trains:
        _require_comparable(plan)
    if spec.for_each:
        params = plan.params("", first)
        reading = plan.trainer.cache.read(params.train, params.file_options())
        names = labelled(params.train, reading, params.domain).domains
    for config in plan.space.edges:
        for name in names if "model" in config and plan.trains else names[:1]:
            _require_same_dev(plan, name, config)
    for model in () if plan.began and plan.began.screen else plan.bases:
        config = first | {"model": model}
        for name in names:
            _require_same_dev(plan, name, config)
        plan.trainer.require_screenable(plan.params_on_cpu("", config))
    searches = {name: _prepared(plan, name, first) for name in names}
    for prepared in searches.values() if plan.trains else ():
        require_known("objective.metric", plan.metric, prepared.metrics)
        for metric in plan.other_metrics:
            place = "constraints" if metric in spec.constraints else "objective"
            require_known(place, metric, [*prepared.metrics, *COSTS])
        if spec.compose:
            require_routable(prepared.data["train"].domains, prepared.data["dev"])
        if spec.promote and not (prepared.splits("test") or plan.settings["folds"]):
            raise InputError("promote: it needs held-out data; give test, holdout or folds")
    return searches


def require_device(plan: Plan) -> None:
    """Raises unless this process has the device that the trials need."""
    if plan.trains:
        from fsqa.engine.devices import choose_runtime  # It needs torch.

        for params in _edge_params(plan):
            choose_runtime(params)


def use_any_device(plan: Plan) -> None:
    """A process that only submits trials screens and tests on what it has."""
    if plan.trains:
        from fsqa.engine.devices import has_device

        if not all(has_device(params.device) for params in _edge_params(plan)):
            plan.own_hardware = Hardware().model_dump()


def _edge_params(plan: Plan) -> list[Hardware]:
    return [plan.params("", config) for config in [plan.space.first(), *plan.space.edges]]


def _prepared(plan: Plan, search: str, config: Config) -> Prepared[Any]:
    return plan.recipe.prepare(plan.params_on_cpu(search, config))


def _require_same_dev(plan: Plan, search: str, config: Config) -> None:
    """A model's dev set leaves out what it was trained on before, which may differ by model."""
    own, first = _prepared(plan, search, config), _prepared(plan, search, plan.space.first())
    is_checked = not plan.began or plan.began.first_format > 1
    if is_checked and own.examples("dev") != first.examples("dev"):
        raise InputError(
            f"{own.params.model} and {first.params.model} cannot be compared, as one was "
            "trained on some of the dev examples; give a dev set that is new to both"
        )


def _require_comparable(plan: Plan) -> None:
    spec = plan.spec
    if (spec.for_each or spec.compose) and "domain" not in plan.recipe.defaults:
        raise InputError("for_each and compose need domains, which only train-expert has")
    for name in plan.varied:
        if name in DATA_PARAMS:
            raise InputError(f"search.{name}: trials on different data cannot be compared")
        if name == "model" and spec.screen:
            raise InputError("search.model: the screen chooses it; leave one of them out")
        if name == "keep_epoch":
            raise InputError("search.keep_epoch: objective.at sets it for every trial")
        if spec.compose and name in ("model", *Windowing.model_fields):
            raise InputError(
                f"search.{name}: the experts of a mixture must share it; put it under params"
            )
    if spec.register_as and spec.for_each and not spec.compose:
        raise InputError("register: with for_each there is one model only if compose is true")
