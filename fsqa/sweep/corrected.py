"""What a search's winner is worth once the luck of being picked is taken out."""

from dataclasses import asdict
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from fsqa.stats.bootstrap import Estimate, Selection, Trials, weighted_mean
from fsqa.stats.comparison import Rows, example_values, groups_of, judged, scores_of
from fsqa.sweep.record import Record
from fsqa.tracking.results import epoch_scores, scored_epochs
from fsqa.tracking.runs import Run

# The estimates, with the number of finished trials that they were worked out for.
_STORED = "fsqa.estimates"


def runs_of(trial: FrozenTrial) -> list[Run]:
    """One for each of its seeds that has started."""
    return [Run(run_id) for run_id in trial.user_attrs.get("runs", ())]


def estimates(study: optuna.Study, winner: FrozenTrial, record: Record) -> dict[str, Any] | None:
    """None where the objective is not made from per-example scores."""
    trials = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE, TrialState.PRUNED])
    count, found = study.user_attrs.get(_STORED, (0, None))
    if count != len(trials):
        found = _estimates(trials, winner, record) if record.direction == "maximize" else None
        study.set_user_attr(_STORED, (len(trials), found))
    return found


def _estimates(trials: list[FrozenTrial], winner: FrozenTrial, record: Record) -> Any:
    """Every scored epoch of every trial was a candidate, and the base is the winner's epoch 0."""
    best, measure = runs_of(winner)[0], record.metric.rpartition("/")[2]
    rows = best.read_table(epoch_scores(0)) if scored_epochs(best) else []
    if not (parts := _parts(rows, record.metric)):
        return None
    values: list[Any] = []

    def epochs(run: Run) -> range:
        first = len(values)
        values.extend(
            example_values(run.read_table(epoch_scores(e)), measure) for e in scored_epochs(run)
        )
        return range(first, len(values))

    models = {trial.number: [epochs(run) for run in runs_of(trial)] for trial in trials}
    scores = [scores_of(rows, values, indices) for indices in parts]
    if not (selection := Selection(scores)).possible:
        return None
    base, *trained = models[winner.number][0]
    # If the base was kept, its gain is known to be 0, whatever a resample would have picked.
    moved = any(selection.plain(model) > selection.plain(base) for model in trained)
    everything: Trials = list(models.values()) if moved else [[[base]]]
    found = {
        "score": selection.score(everything, base),
        "gain": selection.gain(everything, [[[base]]]),
    }
    if moved and 0 in models and len(models) > 1:
        found["over_first"] = selection.gain(everything, [models[0]])
    plain: dict[str, Any] = {"base": selection.plain(base), "examples": sum(map(len, parts))}
    plain["bounds"] = (-1, 1) if "task" in rows[0] else (0, 100)
    return plain | {name: asdict(estimate) for name, estimate in found.items()}


def _parts(rows: Rows, metric: str) -> list[Any]:
    """The sets of rows whose scores the metric is the mean of."""
    groups = groups_of(rows)
    known: dict[str, list[Any]]
    if rows and "task" not in rows[0]:
        known = {f"dev/{name}": [range(len(rows))] for name in ("f1", "em")}
        known |= {f"dev/{d}/{name}": [at] for d, at in groups.items() for name in ("f1", "em")}
        return known.get(metric, [])
    known = {
        f"dev/{t}/{name}": [at] for t, at in groups.items() for name in ("accuracy", "pearson")
    }
    return (known | {"dev/score": list(groups.values())}).get(metric, [])


def described(found: dict[str, Any] | None) -> dict[str, Any]:
    """`corrected` has its `interval`, and the gains have theirs and a verdict."""
    if not found:
        return dict.fromkeys(("corrected", "interval", "base", "gain", "gain_over_first"))
    score, first = Estimate(**found["score"]).described(*found["bounds"]), found.get("over_first")
    return {
        "corrected": score["value"],
        "interval": score,
        "base": found["base"],
        "gain": judged(Estimate(**found["gain"])),
        "gain_over_first": first and judged(Estimate(**first)),
    }


def overall(searches: list[Any], values: list[float]) -> dict[str, Any] | None:
    """Over all the questions of several searches, from their `estimates` and winners' values."""
    if len(searches) < 2 or not all(searches):
        return None
    sizes = [found["examples"] for found in searches]

    def mean(numbers: list[float]) -> float:
        return sum(n * size for n, size in zip(numbers, sizes, strict=True)) / sum(sizes)

    united: dict[str, Any] = {"base": mean([found["base"] for found in searches])}
    united["bounds"] = searches[0]["bounds"]
    for name in ("score", "gain"):
        united[name] = asdict(weighted_mean([Estimate(**s[name]) for s in searches], sizes))
    return {"value": mean(values)} | described(united)
