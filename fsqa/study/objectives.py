"""What a study's objectives come to once their defaults are filled in."""

from fsqa.errors import InputError
from fsqa.recipes.execution import Config
from fsqa.recipes.function import RETURNED
from fsqa.study.metadata import StudyMetadata
from fsqa.study.spec import Objective, Spec


def foreign_objective(spec: Spec, began: StudyMetadata | None) -> tuple[str, str]:
    """A project's or a function's metric, and whether its "best" or "last" value counts."""
    if not (metric := spec.objective.metric or (spec.function and RETURNED)):
        raise InputError("objective.metric: name the metric that the project logs")
    _require_direction(spec.objective, metric)
    # A script usually saves the model that it ends with.
    return metric, spec.objective.at or (began.at if began else "last")


def trainer_objective(
    spec: Spec, given: Config, defaults: Config, began: StudyMetadata | None
) -> tuple[str, str, Config]:
    """The metric, "best" or "last", and the parameters that keep the weights which earned it."""
    objective = spec.objective
    metric = objective.metric or given.get("select_by") or defaults["select_by"]
    if metric.startswith("train/") and metric.endswith("loss"):
        _require_direction(objective, metric)
    selects = metric.startswith("dev/") and objective.direction == "maximize"
    usual = began.at if began else "best" if selects else "last"
    at = objective.at or given.get("keep_epoch") or usual
    needed = {"keep_epoch": at} | ({"select_by": metric} if selects else {})
    for name, value in needed.items():
        if given.get(name, value) != value:
            raise InputError(f"params.{name}: the objective needs it to be {value}; leave it out")
    return metric, at, needed


def other_metrics(spec: Spec, first: str) -> list[str]:
    """The metrics of the objectives after the `first`, and of the constraints."""
    names = [first]
    for at, objective in enumerate(spec.objectives[1:], 1):
        if not objective.metric or objective.metric in names:
            raise InputError(f"objective[{at}].metric: name a metric that no other objective has")
        _require_direction(objective, objective.metric, f"objective[{at}]")
        names.append(objective.metric)
    return list(dict.fromkeys([*names, *spec.constraints]))[1:]


def _require_direction(objective: Objective, metric: str, key: str = "objective") -> None:
    """A guess could keep the worst trials and delete the weights of the best."""
    if "direction" not in objective.model_fields_set:
        raise InputError(f"{key}.direction: say whether to maximize or minimize {metric}")
