"""After the last trial: the final model, its registration and its promotion."""

import logging
from contextlib import suppress
from dataclasses import replace
from typing import Any

from optuna.trial import FrozenTrial

from fsqa.engine.devices import choose_runtime
from fsqa.errors import FsqaError, InputError
from fsqa.jobs.compose_moe import compose_moe
from fsqa.jobs.context import Context
from fsqa.jobs.model_card import write_card
from fsqa.jobs.promote import promote_model, register_model
from fsqa.jobs.recording import record_baseline
from fsqa.jobs.trainers import publish_trial
from fsqa.jobs.workbench import Workbench
from fsqa.params import ComposeParams, Hardware
from fsqa.stats.wording import total_name
from fsqa.sweep.corrected import estimates
from fsqa.sweep.plan import Plan
from fsqa.sweep.ranking import by_value, winner_of
from fsqa.sweep.record import Record
from fsqa.sweep.search import Search
from fsqa.sweep.worker import keep_best
from fsqa.tracking.models import has_weights
from fsqa.tracking.project import OWN
from fsqa.tracking.registry import decisions_on, find_version, finish_move
from fsqa.tracking.results import BASELINE, STUDY_RESULTS, read_examples
from fsqa.tracking.runs import STAND_IN, Run, safe_key
from fsqa.tracking.slots import Place

log = logging.getLogger(__name__)


def finish(searches: list[Search], record: Record, bench: Workbench) -> dict[str, Any] | None:
    """The study's model, if it makes one. Each step is skipped where it was already done."""
    winners = [_winner(search) for search in searches]
    plan = searches[0].plan
    spec, context = plan.spec, Context(bench, data=plan.target.data_settings())
    if spec.project != OWN:
        return None
    tests = [part.test_digests for part in plan.parts]

    def mixture_place(ids: list[str]) -> Place:
        return record.place([ids, tests, spec.gate], "mixture", record.run_id)

    if record.holds_winners:
        ids = [winner.user_attrs["run_id"] for winner in winners]
        made = [run.id for run in mixture_place(ids).runs()] if spec.compose else ids
        record.holds_winners = bool(record.model and record.model["run_id"] in made)
    sources = [_source(*pair, record, bench) for pair in zip(searches, winners, strict=True)]
    if spec.compose:
        place = mixture_place(ids := [run.id for run in sources])
        hardware = {name: plan.target.fixed[name] for name in Hardware.model_fields}
        params = ComposeParams.parse({"experts": ids, "gate": spec.gate} | hardware)
        run = place.finished() or compose_moe(params, replace(context, place=place))
    elif spec.for_each:
        return None
    else:
        publish_trial(run := sources[0], context)
    if BASELINE not in run.tags and (examples := read_examples(run, "test")):
        hardware = {name: plan.target.fixed[name] for name in Hardware.model_fields}
        runtime = choose_runtime(Hardware.parse(hardware))
        record_baseline(run, bench.model(run.id, runtime), examples, bench)
    model: dict[str, Any] = {"run_id": run.id, "name": spec.register_as, "version": None}
    # Registering again would pull back an alias that the user has moved since.
    if record.model and record.model | {"version": None} == model:
        return record.model
    if spec.register_as:
        model["version"] = register_model(run.id, spec.register_as)["version"]
    return model


def _winner(search: Search) -> FrozenTrial:
    keep_best(search)
    if winner := winner_of(search.study):
        return winner
    if by_value(search.study):
        raise FsqaError(
            f"the runs of all the complete trials of {search.name} were deleted; "
            "restore one with `mlflow runs restore`, or raise `trials`"
        )
    cause = search.trials[-1].user_attrs.get("cause", "it was pruned")
    raise FsqaError(f"no trial of {search.name} completed; the last one: {cause}")


def _source(search: Search, winner: FrozenTrial, record: Record, bench: Workbench) -> Run:
    """The run whose weights the study uses: the winner's, unless the base is kept."""
    run, config = Run(winner.user_attrs["run_id"]), winner.user_attrs["config"]
    baseline = search.baseline(record, bench)
    found, name = estimates(search.study, winner, baseline, record), f"#{winner.number} again"
    if found and not found["winner_is_kept"]:
        number, name = found["untrained_trial"], "untrained"
        config = (
            search.plan.space.first()
            if number is None
            else search.trials[number].user_attrs["config"]
        )
        config = config | {"epochs": 0}
    elif has_weights(run):
        run.delete_tag(STAND_IN)
        return run
    else:
        log.info("the weights of trial %d were not kept, so it is trained again", winner.number)
    place = record.place([search.name, config], f"{search.part.name} {name}", record.run_id)
    context = Context(bench, place, is_trial=True, baseline=baseline)
    stand_in = place.finished() or search.plan.target.run(
        search.part.name, config, 0, context, lambda *_: False
    )
    run.set_tags({STAND_IN: stand_in.id})
    return stand_in


def promote(model: dict[str, Any], plan: Plan) -> dict[str, Any]:
    """A decision that was made just before a kill is not made twice."""
    about = {name: model[name] for name in ("name", "version")}
    finish_move(model["name"])
    for decision in decisions_on(find_version("models:/{name}/{version}".format(**about)))[:1]:
        return about | decision | {"promoted": decision["outcome"] != "refused"}
    return promote_model(**about, device=plan.target.fixed["device"])


def summarise(results: dict[str, Any], parent: Run) -> None:
    """Puts the outcome on the study's own run, where the UI shows it first."""
    parent.log_json(STUDY_RESULTS, results)
    if (model := results["model"]) and model["version"]:
        with suppress(InputError):  # The user may have deleted the version since.
            write_card(model["name"], model["version"])
    figures, logged = dict(results["scores"]), parent.fetch().data.metrics
    for name, best in [*results["best"].items(), (total_name(results["best"]), results["overall"])]:
        if best and best["gain"]:
            figures[f"corrected/{name}/score"] = best["corrected"]
            figures[f"corrected/{name}/gain"] = best["gain"]["value"]
    parent.log_metrics({k: v for k, v in figures.items() if logged.get(safe_key(k)) != v})
