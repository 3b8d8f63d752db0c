"""After the last trial: the final model, its registration and its promotion."""

import logging
from contextlib import suppress
from dataclasses import replace
from typing import Any

from fsqa.errors import FsqaError, InputError
from fsqa.jobs.compose_moe import compose_moe
from fsqa.jobs.context import Context
from fsqa.jobs.model_card import write_card
from fsqa.jobs.promote import promote_model, register_model
from fsqa.jobs.trainers import publish_trial
from fsqa.jobs.workbench import Workbench
from fsqa.params import ComposeParams, Hardware
from fsqa.sweep.plan import Plan
from fsqa.sweep.record import Record
from fsqa.sweep.results import ranked
from fsqa.sweep.search import Search
from fsqa.sweep.target import ALL
from fsqa.sweep.worker import keep_best
from fsqa.tracking.project import OWN
from fsqa.tracking.registry import decisions_on, find_version
from fsqa.tracking.results import STUDY_RESULTS
from fsqa.tracking.runs import Run, safe_key

log = logging.getLogger(__name__)


def finish(searches: list[Search], record: Record, bench: Workbench) -> dict[str, Any] | None:
    """The study's model, if it makes one. Each step is skipped where it was already done."""
    winners = [_winner(search) for search in searches]
    plan = searches[0].plan
    spec, context = plan.spec, Context(bench, data=plan.target.data_settings())
    if spec.compose:
        ids = [run.id for run in winners]
        tests = [part.test_digests for part in plan.parts]
        place = record.place([ids, tests, spec.gate], "mixture", record.run_id)
        hardware = {name: plan.target.fixed[name] for name in Hardware.model_fields}
        params = ComposeParams.parse({"experts": ids, "gate": spec.gate} | hardware)
        run = place.finished() or compose_moe(params, replace(context, place=place))
    elif spec.for_each or spec.project != OWN:
        return None
    else:
        publish_trial(run := winners[0], context)
    model: dict[str, Any] = {"run_id": run.id, "name": spec.register_as, "version": None}
    # Registering again would pull back an alias that the user has moved since.
    if record.model and record.model | {"version": None} == model:
        return record.model
    if spec.register_as:
        model["version"] = register_model(run.id, spec.register_as)["version"]
    return model


def _winner(search: Search) -> Run:
    keep_best(search)
    if not (best := ranked(search.study)):
        cause = search.trials[-1].user_attrs.get("cause", "it was pruned")
        raise FsqaError(f"no trial of {search.name} completed; the last one: {cause}")
    return Run(best[0].user_attrs["run_id"])


def promote(model: dict[str, Any], plan: Plan) -> dict[str, Any]:
    """A decision that was made just before a kill is not made twice."""
    about = {name: model[name] for name in ("name", "version")}
    for decision in decisions_on(find_version("models:/{name}/{version}".format(**about)))[:1]:
        if decision["outcome"] == "refused":
            return about | decision | {"promoted": False}
    return promote_model(**about, device=plan.target.fixed["device"])


def summarise(results: dict[str, Any], parent: Run) -> None:
    """Puts the outcome on the study's own run, where the UI shows it first."""
    parent.log_json(STUDY_RESULTS, results)
    if (model := results["model"]) and model["version"]:
        with suppress(InputError):  # The user may have deleted the version since.
            write_card(model["name"], model["version"])
    figures, logged = dict(results["scores"]), parent.fetch().data.metrics
    for name, best in [*results["best"].items(), (ALL, results["overall"])]:
        if best and best["gain"]:
            figures[f"corrected/{name}/score"] = best["corrected"]
            figures[f"corrected/{name}/gain"] = best["gain"]["value"]
    parent.log_metrics({k: v for k, v in figures.items() if logged.get(safe_key(k)) != v})
