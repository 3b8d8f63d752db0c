"""After the last trial: each search's winner, then the study's model, then its results."""

from contextlib import suppress
from typing import Any

from optuna.trial import FrozenTrial

from fsqa.errors import FsqaError, InputError
from fsqa.registry.model_card import write_card
from fsqa.stats.wording import with_overall
from fsqa.study.metadata import read_studies
from fsqa.study.ranking import by_value, winner_of
from fsqa.study.results import study_results
from fsqa.study.search import Search
from fsqa.tracking.runs import Run, safe_key
from fsqa.tracking.scores import STUDY_RESULTS


def finish(searches: list[Search], parent: Run) -> dict[str, Any]:
    """Gives the results, and logs them on the study's run. What was done before is skipped."""
    plan, storage = searches[0].plan, searches[0].storage
    metadata = read_studies(storage)[plan.spec.name]  # Another command may have finished it.
    winners = [_winner(search) for search in searches]
    if not plan.project:
        # Imported here because it needs torch, which a study of a project does without.
        from fsqa.study.final_model import make_final_model

        make_final_model(searches, winners, metadata)
    results = study_results(metadata, storage)
    parent.log_json(STUDY_RESULTS, results)
    if (model := results["model"]) and model["version"]:
        with suppress(InputError):  # The user may have deleted the version since.
            write_card(model["name"], model["version"])
    figures, logged = dict(results["scores"]), parent.fetch().data.metrics
    for name, best in with_overall(results):
        if best["gain"]:
            figures[f"corrected/{name}/score"] = best["corrected"]
            figures[f"corrected/{name}/gain"] = best["gain"]["value"]
    parent.log_metrics({k: v for k, v in figures.items() if logged.get(safe_key(k)) != v})
    return results


def _winner(search: Search) -> FrozenTrial:
    search.keep_best()
    if winner := winner_of(search.study):
        return winner
    if by_value(search.study):
        raise FsqaError(
            f"the runs of all the complete trials of {search.name} were deleted; "
            "restore one with `mlflow runs restore`, or raise `trials`"
        )
    cause = search.trials[-1].user_attrs.get("cause", "it was pruned")
    raise FsqaError(f"no trial of {search.name} completed; the last one: {cause}")
