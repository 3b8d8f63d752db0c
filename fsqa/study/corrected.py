"""What a search's result is worth, corrected for selection bias, and whether the base is kept."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, mode
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState
from pydantic import TypeAdapter

from fsqa.data.examples import digest
from fsqa.stats.bootstrap import Estimate, weighted_mean
from fsqa.stats.comparison import Rows, example_values, groups_of, judged, scores_of
from fsqa.stats.selection import BASELINE, Selection
from fsqa.stats.wording import BASE, USUAL_LABEL
from fsqa.study.metadata import StudyMetadata, stored_baseline
from fsqa.study.ranking import is_feasible, runs_of
from fsqa.tracking.runs import Run
from fsqa.tracking.scores import DevBaseline, epoch_scores, scored_epochs

# The estimates, with a digest of all that they depend on.
_STORED = "fsqa.corrected"
# Raise this with any change to how they are worked out, so that finished studies get it too.
_METHOD = 2
_NO_CHANGE = {"value": 0.0, "low": 0.0, "high": 0.0, "verdict": "no change"}


@dataclass(frozen=True)
class Estimates:
    # The baseline's dev score, the count of dev examples, and the range of a score.
    base: float
    examples: int
    bounds: Sequence[float]
    score: Estimate
    gain: Estimate
    # Whether the choice is untrained, and whether it is the baseline itself.
    base_kept: bool
    is_baseline: bool
    # Whether the winner's run holds it. If not, the trial with its settings; None is the baseline.
    winner_is_kept: bool = True
    untrained_trial: int | None = None
    # The gain over trial 0.
    over_first: Estimate | None = None

    def described(self) -> dict[str, Any]:
        """`corrected` has its `interval`, and the gains have theirs and a verdict."""
        score = self.score.described(self.bounds)
        return {
            "corrected": score["value"],
            "interval": score,
            "base": self.base,
            "gain": _NO_CHANGE if self.is_baseline else judged(self.gain),
            "gain_over_first": self.over_first and judged(self.over_first),
            "base_kept": self.base_kept,
        }


_AS_JSON: TypeAdapter[Estimates | None] = TypeAdapter(Estimates | None)
# What is shown of a winner that has no estimates.
UNCORRECTED = dict.fromkeys(("corrected", "interval", "base", "gain", "gain_over_first")) | {
    "base_kept": False
}


def baseline_of(metadata: StudyMetadata, search: str, study: optuna.Study) -> DevBaseline | None:
    """The stored one. If that is missing, it is made from the earliest trial's epoch 0."""
    if not metadata.trains:
        return None
    if stored := stored_baseline(metadata, search):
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
    study: optuna.Study, winner: FrozenTrial, baseline: DevBaseline | None, metadata: StudyMetadata
) -> Estimates | None:
    """A search's estimates, or None where the objective is not made from per-example scores."""
    if not baseline or metadata.direction != "maximize":
        return None
    finished = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE, TrialState.PRUNED])
    trials = [(t, runs) for t in finished if is_feasible(t) and (runs := runs_of(t))]
    ids = [run.id for _, runs in trials for run in runs]
    key = digest([_METHOD, ids, baseline.rows, metadata.holds_winners])
    stored_key, found = study.user_attrs.get(_STORED, (None, None))
    if stored_key != key:
        found = _AS_JSON.dump_python(_estimates(trials, winner, baseline, metadata))
        study.set_user_attr(_STORED, (key, found))
    return _AS_JSON.validate_python(found)


def _estimates(
    trials: list[tuple[FrozenTrial, list[Run]]],
    winner: FrozenTrial,
    baseline: DevBaseline,
    metadata: StudyMetadata,
) -> Estimates | None:
    """The candidates are the baseline, and every scored epoch of every trial."""
    if not (parts := _parts(baseline.rows, metadata.metric)):
        return None
    measure = metadata.metric.rpartition("/")[2]
    values = [example_values(baseline.rows, measure)]

    # Each base that a screen chose among, by its index, with its lead on other searches' examples.
    bases: dict[int, float] = {}
    for base in baseline.bases:
        values += [] if base["is_baseline"] else [example_values(base["rows"], measure)]
        bases[BASELINE if base["is_baseline"] else len(values) - 1] = base["lead"]
    start = next(iter(bases), BASELINE)

    def epochs(run: Run) -> range:
        first = len(values)
        tables = (run.read_table(epoch_scores(epoch)) for epoch in scored_epochs(run))
        values.extend(example_values(rows, measure) for rows in tables)
        return range(first, len(values))

    # A trial that lost a race has no scores on all of the examples.
    trials = [(trial, runs) for trial, runs in trials if scored_epochs(runs[0])]
    models = {trial.number: [epochs(run) for run in runs] for trial, runs in trials}
    pruned = [m for t, _ in trials if t.state == TrialState.PRUNED for m in models[t.number][0][1:]]
    if len(set(map(len, values))) > 1:  # A format 1 study could score its trials on other examples.
        return None
    scores = [scores_of(baseline.rows, values, indices) for indices in parts]
    if not (selection := Selection(scores, pruned)).possible:
        return None
    # What each trial could have kept.
    keepable = {
        n: [run[-1:] if metadata.at == "last" else run for run in runs]
        for n, runs in models.items()
    }
    untrained = {runs[0][0]: number for number, runs in models.items()}
    everything = list(keepable.values())
    winner_is_trained = bool(Run(winner.user_attrs["run_id"]).fetch().data.metrics["best/epoch"])
    # Where bases are searched, the baseline's may be one that breaks a constraint.
    allowed = {
        t.user_attrs["config"].get("model") for t, _ in trials if t.state == TrialState.COMPLETE
    }
    is_barred = bool(metadata.constraints) and baseline.config.get("model") not in allowed
    may_stay_untrained = (baseline.name == BASE or baseline.bases) and not is_barred
    if not may_stay_untrained or (metadata.holds_winners and winner_is_trained):
        choice, base_kept = selection.best(everything), False
    else:
        trained = [
            [run[1:] if metadata.at == "best" else run for run in runs]
            for n, runs in keepable.items()
            if len(models[n][0]) > 1
        ]
        choice = selection.best_if_better(
            [[[[model]] for model in untrained], trained if winner_is_trained else []], start, bases
        )
        base_kept = choice.model == start or choice.model in untrained
    own_start, chosen = selection.plain[[models[winner.number][0][0], choice.model]]
    has_first = not base_kept and 0 in models and len(models) > 1
    return Estimates(
        base=float(selection.plain[BASELINE]),
        examples=sum(map(len, parts)),
        bounds=[fmean(ends) for ends in zip(*(part.bounds for part in scores), strict=True)],
        score=choice.score,
        gain=choice.gain,
        base_kept=base_kept,
        is_baseline=choice.model == BASELINE,
        winner_is_kept=not base_kept or bool(not winner_is_trained and own_start == chosen),
        untrained_trial=untrained.get(choice.model),
        over_first=selection.gain(everything, [keepable[0]]) if has_first else None,
    )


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


def overall(searches: list[Estimates], values: list[float]) -> dict[str, Any]:
    """Over all the questions of several searches, from their `estimates` and winners' values.

    Averaging the gains as they are shown would count the lucky ones and not the unlucky, whose
    bases were kept. So this averages each search's unbiased estimate.
    """
    sizes = [found.examples for found in searches]
    whole = Estimates(
        fmean([found.base for found in searches], sizes),
        sum(sizes),
        searches[0].bounds,
        weighted_mean([found.score for found in searches], sizes),
        weighted_mean([found.gain for found in searches], sizes),
        base_kept=all(found.base_kept for found in searches),
        is_baseline=all(found.is_baseline for found in searches),
    ).described()
    gain = whole["gain"]
    # If no search is estimated to lose, neither is their whole.
    if gain["value"] < 0 and all(found.is_baseline or found.gain.value > 0 for found in searches):
        high = gain["high"] and max(gain["high"], 0.0)
        verdict = gain["verdict"].replace("worse", "within noise")
        whole["gain"] = gain | {"value": 0.0, "high": high, "verdict": verdict}
    return {"value": fmean(values, sizes)} | whole
