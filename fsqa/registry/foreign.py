"""Models that a user's own code logged with MLflow. They are judged without being loaded."""

from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

from mlflow.entities.model_registry import ModelVersion

from fsqa.errors import InputError
from fsqa.registry.versions import run_of
from fsqa.stats.comparison import gain_over_seeds
from fsqa.tracking import store
from fsqa.tracking.runs import PARENT, STUDY, Run, find_runs
from fsqa.tracking.scores import results_of_study
from fsqa.tracking.weights import MODEL_ID


def is_foreign(run: Run) -> bool:
    return not run.tags.keys() & {"fsqa.version", MODEL_ID}


def logged_model_of(run: Run) -> str:
    """The id of the last model that the run logged, or of the last called "model"."""
    search = partial(store.client().search_logged_models, [run.fetch().info.experiment_id])
    ready = [model for model in store.every(search) if model.status == "READY"]
    models = [model for model in ready if model.source_run_id == run.id]
    if not models:  # Its code may have logged it on a nested run, which a later seed's is not.
        name = store.client().get_experiment(run.fetch().info.experiment_id).name
        inner = {own.id for own in find_runs(name, {PARENT: run.id}) if STUDY not in own.tags}
        models = [model for model in ready if model.source_run_id in inner]
    if not models:
        raise InputError(
            f"the run {run.id} logged no model; have its code call a `log_model` of MLflow's, "
            'such as mlflow.sklearn.log_model(model, name="model")'
        )
    return max(models, key=lambda m: (m.name == "model", m.creation_timestamp)).model_id


@dataclass(frozen=True)
class _Scored:
    metric: str
    direction: str
    # One for each seed.
    values: list[float]
    trials: int
    is_feasible: bool
    # Digests of the data that it was scored on, as far as its parameters name that.
    data: list[str]


def _scored(version: ModelVersion) -> _Scored | None:
    """Its trial's objective, from its study's results."""
    if not ((run_id := run_of(version)) and (results := results_of_study(Run(run_id)))):
        return None
    objective, trials = results["objective"], results["trials"]
    data = sorted(value for name, value in results.get("data", {}).items() if "train" not in name)
    for trial in trials:
        if trial["run_id"] == run_id and trial["state"] == "COMPLETE":
            values = trial.get("seed_values", trial["values"])
            return _Scored(
                objective["metric"],
                objective["direction"],
                values,
                len(trials),
                trial.get("feasible", True),
                data,
            )
    return None


def compare_objectives(version: ModelVersion, champion: ModelVersion | None) -> dict[str, Any]:
    """The evidence, in words too as its `summary`, and the failed checks as its `objections`."""
    new, old = _scored(version), _scored(champion) if champion else None
    if not new or (champion and not old):
        who = "The champion" if new else "It"
        return {
            "objections": [f"{who} has no objective: it is no complete trial of an ended study."]
        }
    if not new.is_feasible:
        return {"objections": ["It is outside one of its study's constraints."]}
    if old and old.data and new.data and old.data != new.data:
        return {"objections": ["It was scored on other data than the champion was."]}
    said = f"Its {new.metric} is {_mean(new)}"
    picked = (
        f" It was picked from {new.trials} trials by that figure, which flatters it, "
        "and no held-out data was scored."
    )
    evidence: dict[str, Any] = {"metric": new.metric, "direction": new.direction, "new": new.values}
    if not (champion and old):
        return {
            "objections": [],
            "objective": evidence,
            "summary": f"{said}, and there is no champion to beat.{picked}",
        }
    if (old.metric, old.direction) != (new.metric, new.direction):
        aims = (f"{one.direction} {one.metric}" for one in (new, old))
        return {"objections": ["Its study was to {}, and the champion's to {}.".format(*aims)]}
    sign = 1 if new.direction == "maximize" else -1
    gain = gain_over_seeds(*([sign * value for value in one.values] for one in (old, new)))
    said += f", against the champion's {_mean(old)}."
    if gain["low"] is None:
        is_better = gain["value"] > 0
        said += " This is weak evidence: one seed cannot tell a gain from luck, as `repeats` can."
    else:
        is_better = gain["low"] > 0
        said += (
            " The gain over seeds is {value:+.4g} (90% interval {low:+.4g} to {high:+.4g}).".format(
                **gain
            )
        )
    if not (old.data and new.data):
        said += " It holds only if both were scored on the same data, which fsqa cannot see."
    clearly = "clearly " if gain["value"] > 0 else ""
    return {
        "against": f"champion (version {champion.version})",
        "objective": evidence | {"old": old.values, "gain": gain},
        "summary": said + picked,
        "objections": [] if is_better else [f"It is not {clearly}better than the champion."],
    }


def _mean(scored: _Scored) -> str:
    seeds = len(scored.values)
    return f"{fmean(scored.values):.4g} " + (f"over {seeds} seeds" if seeds > 1 else "in one run")
