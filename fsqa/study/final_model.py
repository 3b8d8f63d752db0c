"""A study's model: made from its winners or their base, and tested."""

import logging
from typing import Any, cast

from optuna.trial import FrozenTrial

from fsqa.engine.devices import choose_runtime
from fsqa.params import DATA_PARAMS, Hardware
from fsqa.recipes import load_recipe
from fsqa.recipes.built_in import log_test
from fsqa.recipes.compose_moe import ComposeMoe
from fsqa.recipes.execution import Trial, execute
from fsqa.stats.wording import with_overall
from fsqa.study.corrected import estimates
from fsqa.study.metadata import StudyMetadata
from fsqa.study.results import study_results
from fsqa.study.search import Search
from fsqa.tracking.attempts import RunKey
from fsqa.tracking.runs import STAND_IN, Run
from fsqa.tracking.scores import BASELINE_NAME, CORRECTED_GAINS, OUT_OF_FOLD, read_examples
from fsqa.tracking.weights import has_weights

log = logging.getLogger(__name__)


def make_final_model(
    searches: list[Search], winners: list[FrozenTrial], metadata: StudyMetadata
) -> Run | None:
    """The run of the study's model, unless its searches make no one model."""
    if (run := _model_run(searches, winners, metadata)) and OUT_OF_FOLD in run.tags:
        results = study_results(metadata, searches[0].storage)
        _store_gains(run, results, by_domain=bool(searches[0].plan.spec.for_each))
    return run


def _model_run(
    searches: list[Search], winners: list[FrozenTrial], metadata: StudyMetadata
) -> Run | None:
    plan, spec, cache = searches[0].plan, searches[0].plan.spec, searches[0].plan.trainer.cache
    tests = [[s.digest for s in first.splits("test").values()] for first in plan.searches.values()]
    # The data may have moved, or its test set changed, since a trial ran.
    data = {k: v for k, v in plan.settings.items() if k in DATA_PARAMS and k != "domain"}

    def mixture_key(ids: list[str]) -> RunKey:
        return metadata.run_key([ids, tests, spec.gate], "mixture", metadata.run_id)

    if metadata.holds_winners:
        ids = [winner.user_attrs["run_id"] for winner in winners]
        made = [run.id for run in mixture_key(ids).runs()] if spec.compose else ids
        metadata.holds_winners = bool(metadata.model and metadata.model["run_id"] in made)
    sources = [_source(*pair, metadata) for pair in zip(searches, winners, strict=True)]
    if spec.compose:
        key = mixture_key(ids := [run.id for run in sources])
        if not (run := key.finished()):
            recipe = cast(ComposeMoe, load_recipe("compose-moe", cache))
            params = recipe.parse({"experts": ids, "gate": spec.gate} | plan.hardware)
            run = execute(recipe, recipe.prepare(params, data), key.open()).run
    elif spec.for_each:
        return None
    else:
        plan.trainer.publish(run := sources[0], data | plan.own_hardware)
    # A format 1 run's baseline had no threshold, so it is scored again.
    if BASELINE_NAME not in run.tags and (examples := read_examples(run, "test")):
        runtime = choose_runtime(Hardware.parse(plan.hardware))
        log_test(run, cache.model(run.id, runtime), examples, cache.base_finder(runtime))
    return run


def _source(search: Search, winner: FrozenTrial, metadata: StudyMetadata) -> Run:
    """The run whose weights the study uses: the winner's, unless the base is kept."""
    plan, run, config = search.plan, Run(winner.user_attrs["run_id"]), search.config_of(winner)
    found = estimates(search.study, winner, search.baseline, metadata)
    name = f"#{winner.number} again"
    if found and search.baseline and not found.winner_is_kept:
        config, name = search.baseline.config, "untrained"
        if found.untrained_trial is not None:
            config = search.config_of(search.trials[found.untrained_trial])
        config = config | {"epochs": 0}
    elif has_weights(run):
        run.delete_tag(STAND_IN)
        return run
    key = metadata.run_key([search.name, config], f"{search.domain} {name}", metadata.run_id)
    if not (stand_in := key.finished()):
        log.info("making the model %s %s", search.domain, name)
        prepared, trial = plan.prepare(search.domain, config), Trial(baseline=search.baseline)
        stand_in = execute(plan.recipe, prepared, key.open(), trial).run
    run.set_tags({STAND_IN: stand_in.id})
    return stand_in


def _store_gains(run: Run, results: dict[str, Any], *, by_domain: bool) -> None:
    """Puts the study's corrected gains on its model's run, as the evidence for promoting it."""
    winners = with_overall(results)
    gains = {name: best["gain"] for name, best in results["best"].items() if by_domain}
    if results["overall"] or len(winners) == 1:
        gains[""] = winners[-1][1]["gain"]
    run.log_json(CORRECTED_GAINS, {name: gain for name, gain in gains.items() if gain})
