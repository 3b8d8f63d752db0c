"""What a search's result is worth, corrected for selection bias, and whether the base is kept."""

from dataclasses import asdict
from statistics import fmean, mode
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from fsqa.data.examples import digest
from fsqa.stats.bootstrap import Estimate, weighted_mean
from fsqa.stats.comparison import Rows, example_values, groups_of, judged, scores_of
from fsqa.stats.selection import BASELINE, Selection
from fsqa.stats.wording import BASE, USUAL_LABEL
from fsqa.sweep.ranking import runs_of
from fsqa.sweep.record import Record, stored_baseline
from fsqa.tracking.results import DevBaseline, epoch_scores, scored_epochs
from fsqa.tracking.runs import Run

# The estimates, with a digest of all that they depend on.
_STORED = "fsqa.corrected"
# Raise this with any change to how they are worked out, so that finished studies get it too.
_METHOD = 2
_NO_CHANGE = {"value": 0.0, "low": 0.0, "high": 0.0, "verdict": "no change"}


def baseline_of(record: Record, search: str, study: optuna.Study) -> DevBaseline | None:
    """The stored one. If that is missing, it is made from the earliest trial's epoch 0."""
    if stored := stored_baseline(record, search):
        return stored
    runs = (run for trial in study.get_trials(deepcopy=False) for run in runs_of(trial))
    if not (first := next(filter(scored_epochs, runs), None)):
        return None
    if "task" not in (rows := first.read_table(epoch_scores(0)))[0]:
        return DevBaseline(BASE, rows)
    for indices in groups_of(rows).values():
        usual = mode(rows[at]["label"] for at in indices)
        for at in indices:
            rows[at]["prediction"] = usual
    return DevBaseline(USUAL_LABEL, rows)


def estimates(
    study: optuna.Study, winner: FrozenTrial, baseline: DevBaseline | None, record: Record
) -> dict[str, Any] | None:
    """None where the objective is not made from per-example scores."""
    if not baseline or record.direction != "maximize":
        return None
    finished = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE, TrialState.PRUNED])
    trials = [(trial, runs) for trial in finished if (runs := runs_of(trial))]
    ids = [run.id for _, runs in trials for run in runs]
    key = digest([_METHOD, ids, baseline.rows, record.holds_winners])
    stored_key, found = study.user_attrs.get(_STORED, (None, None))
    if stored_key != key:
        found = _estimates(trials, winner, baseline, record)
        study.set_user_attr(_STORED, (key, found))
    return found


def _estimates(
    trials: list[tuple[FrozenTrial, list[Run]]],
    winner: FrozenTrial,
    baseline: DevBaseline,
    record: Record,
) -> dict[str, Any] | None:
    """The candidates are the baseline, and every scored epoch of every trial."""
    if not (parts := _parts(baseline.rows, record.metric)):
        return None
    measure = record.metric.rpartition("/")[2]
    values = [example_values(baseline.rows, measure)]

    def epochs(run: Run) -> range:
        first = len(values)
        tables = (run.read_table(epoch_scores(epoch)) for epoch in scored_epochs(run))
        values.extend(example_values(rows, measure) for rows in tables)
        return range(first, len(values))

    models = {trial.number: [epochs(run) for run in runs] for trial, runs in trials}
    pruned = [m for t, _ in trials if t.state == TrialState.PRUNED for m in models[t.number][0][1:]]
    scores = [scores_of(baseline.rows, values, indices) for indices in parts]
    if not (selection := Selection(scores, pruned)).possible:
        return None
    # What each trial could have kept.
    keepable = {
        n: [run[-1:] if record.at == "last" else run for run in runs] for n, runs in models.items()
    }
    untrained = {runs[0][0]: number for number, runs in models.items()}
    everything = list(keepable.values())
    winner_is_trained = bool(Run(winner.user_attrs["run_id"]).fetch().data.metrics["best/epoch"])
    if baseline.name != BASE or (record.holds_winners and winner_is_trained):
        choice, base_kept = selection.best(everything), False
    else:
        trained = [
            [run[1:] if record.at == "best" else run for run in runs]
            for n, runs in keepable.items()
            if len(models[n][0]) > 1
        ]
        choice = selection.best_if_better(
            [[[[model]] for model in untrained], trained * winner_is_trained]
        )
        base_kept = choice.model == BASELINE or choice.model in untrained
    own_start = selection.plain[models[winner.number][0][0]]
    found = {
        "base": float(selection.plain[BASELINE]),
        "examples": sum(map(len, parts)),
        "bounds": [fmean(ends) for ends in zip(*(part.bounds for part in scores), strict=True)],
        "score": asdict(choice.score),
        "gain": asdict(choice.gain),
        "is_baseline": choice.model == BASELINE,
        "base_kept": base_kept,
        # Where the base is kept: the trial whose settings it has, or None for the baseline's.
        "untrained_trial": untrained.get(choice.model),
        "winner_is_kept": not base_kept
        or bool(not winner_is_trained and own_start == selection.plain[choice.model]),
    }
    if not base_kept and 0 in models and len(models) > 1:
        found["over_first"] = asdict(selection.gain(everything, [keepable[0]]))
    return found


def _parts(rows: Rows, metric: str) -> list[Any]:
    """The sets of rows whose scores the metric is the mean of."""
    groups = groups_of(rows)
    known: dict[str, list[Any]]
    if "task" not in rows[0]:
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
        blank = dict.fromkeys(("corrected", "interval", "base", "gain", "gain_over_first"))
        return blank | {"base_kept": False}
    score, first = Estimate(**found["score"]).described(found["bounds"]), found.get("over_first")
    return {
        "corrected": score["value"],
        "interval": score,
        "base": found["base"],
        "gain": _NO_CHANGE if found["is_baseline"] else judged(Estimate(**found["gain"])),
        "gain_over_first": first and judged(Estimate(**first)),
        "base_kept": found["base_kept"],
    }


def overall(searches: list[Any], values: list[float]) -> dict[str, Any] | None:
    """Over all the questions of several searches, from their `estimates` and winners' values.

    Averaging the gains as they are shown would count the lucky ones and not the unlucky, whose
    bases were kept. So this averages each search's unbiased estimate.
    """
    if len(searches) < 2 or not all(searches):
        return None
    sizes = [found["examples"] for found in searches]
    united: dict[str, Any] = {"base": fmean([found["base"] for found in searches], sizes)}
    united["bounds"] = searches[0]["bounds"]
    for name in ("is_baseline", "base_kept"):
        united[name] = all(found[name] for found in searches)
    for name in ("score", "gain"):
        united[name] = asdict(weighted_mean([Estimate(**s[name]) for s in searches], sizes))
    whole: dict[str, Any] = {"value": fmean(values, sizes)} | described(united)
    if whole["gain"]["low"] is not None and all(
        s["is_baseline"] or s["gain"]["value"] > 0 for s in searches
    ):
        # No search is estimated to lose, so neither is their whole.
        whole["gain"] = whole["gain"] | {k: max(whole["gain"][k], 0.0) for k in ("value", "high")}
        whole["gain"]["verdict"] = whole["gain"]["verdict"].replace("worse", "within noise")
    return whole
