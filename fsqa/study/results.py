"""Reading a study's results, as `study show` and `study list` give them."""

from collections.abc import Sequence
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from fsqa.errors import require_known
from fsqa.recipes.execution import GIVEN_UP
from fsqa.registry.versions import standing_of
from fsqa.results import Results
from fsqa.stats.comparison import Rows, over_silence
from fsqa.stats.wording import BASE
from fsqa.study.changes import CHANGES, config_of
from fsqa.study.corrected import UNCORRECTED, baseline_of, estimates, overall
from fsqa.study.metadata import StudyMetadata, read_studies
from fsqa.study.ranking import MEASURED, best_first, is_feasible, pareto_set, winner_of
from fsqa.study.storage import Storage, existing_storage
from fsqa.tracking import store
from fsqa.tracking.runs import Run, latest_metrics
from fsqa.tracking.scores import (
    BASELINE_NAME,
    CANDIDATES,
    OUT_OF_FOLD,
    DevBaseline,
    compare_scores,
    kept_scores,
)
from fsqa.tracking.ui import trials_link

_CARRIED = 3


def open_study(name: str, storage: str | None) -> tuple[StudyMetadata, Storage]:
    found = existing_storage(storage)
    require_known("study", name, studies := read_studies(found) if found else {})
    assert found
    return studies[name], found


def show_study(name: str, storage: str | None = None) -> dict[str, Any]:
    """A study's trials, each search's winner with its corrected score, and its model."""
    return study_results(*open_study(name, storage))


def list_studies(storage: str | None = None) -> list[dict[str, Any]]:
    """Each study that has been started, with its progress and its model."""
    found = existing_storage(storage)
    return (
        [_overview(metadata, found) for metadata in read_studies(found).values()] if found else []
    )


def searches_of(metadata: StudyMetadata, storage: Storage) -> dict[str, optuna.Study]:
    return {
        part: optuna.load_study(study_name=name, storage=storage.optuna)
        for part, name in (metadata.searches or {}).items()
    }


def best_configurations(
    names: Sequence[str], search: str, storage: Storage
) -> list[dict[str, Any]]:
    """The best few of each study: of its search of that name, if it has one, or else of each."""
    stored, found = read_studies(storage), []
    for name in names:
        require_known("warm_start", name, stored)
        studies = searches_of(stored[name], storage)
        for study in [studies[search]] if search in studies else studies.values():
            changes = study.user_attrs.get(CHANGES, [])
            found += [
                (rank, config_of(trial, changes))
                for rank, trial in enumerate(best_first(study)[:_CARRIED])
            ]
    return [config for _, config in sorted(found, key=lambda pair: pair[0])]


def _overview(metadata: StudyMetadata, storage: Storage) -> dict[str, Any]:
    studies = searches_of(metadata, storage)
    winners = {part: winner_of(study) for part, study in studies.items()} if store.exists() else {}
    return {
        "study": metadata.name,
        "run_id": metadata.run_id,
        "entry_point": metadata.entry_point,
        **_progress(metadata, studies),
        "metric": metadata.metric,
        "best": {part: winner.value for part, winner in winners.items() if winner},
        "model": metadata.model,
    }


def _progress(metadata: StudyMetadata, studies: dict[str, optuna.Study]) -> dict[str, Any]:
    trials = [trial for study in studies.values() for trial in study.get_trials(deepcopy=False)]
    return {
        "finished": sum(trial.state.is_finished() for trial in trials),
        "budget": metadata.budget * len(studies),
        "ended": metadata.ended,
    }


def _trial(metadata: StudyMetadata, trial: FrozenTrial, runs: set[str]) -> dict[str, Any]:
    attrs, is_complete = trial.user_attrs, trial.state == TrialState.COMPLETE
    seeds = attrs.get("values", [trial.value]) if is_complete else None
    measured = attrs.get(MEASURED, {})
    further = [measured.get(objective["metric"]) for objective in metadata.further_objectives]
    return {
        "state": trial.state.name,
        # Each objective's, or with one objective each seed's.
        "values": [trial.value, *further] if further and is_complete else seeds,
        "seed_values": seeds,
        "measured": measured,
        "feasible": is_feasible(trial),
        "seconds": trial.duration.total_seconds() if trial.duration else None,
        "given_up": GIVEN_UP in attrs,
        "cause": attrs.get("cause"),
        "deleted": "run_id" in attrs and attrs["run_id"] not in runs,
    }


def _pareto(metadata: StudyMetadata, study: optuna.Study, runs: set[str]) -> list[int]:
    present = [trial for trial in best_first(study) if trial.user_attrs["run_id"] in runs]
    return sorted(trial.number for trial in pareto_set(present, metadata.direction))


def study_results(metadata: StudyMetadata, storage: Storage) -> dict[str, Any]:
    studies, runs = searches_of(metadata, storage), set(latest_metrics(metadata.name))
    changes = {part: study.user_attrs.get(CHANGES, []) for part, study in studies.items()}
    trials: list[dict[str, Any]] = [
        {"number": trial.number, "domain": part}
        | _outcome(trial, changes[part])
        | _trial(metadata, trial, runs)
        for part, study in studies.items()
        for trial in study.get_trials(deepcopy=False)
    ]
    objective = {"metric": metadata.metric, "direction": metadata.direction, "at": metadata.at}
    best: dict[str, dict[str, Any]] = {}
    found, baselines = [], []
    for part, study in studies.items():
        if winner := winner_of(study):
            baseline = baseline_of(metadata, part, study)
            baselines += [baseline] if baseline else []
            own = estimates(study, winner, baseline, metadata)
            found += [own] if own else []
            best[part] = (
                {"number": winner.number}
                | _outcome(winner, changes[part])
                | (own.described() if own else UNCORRECTED)
            )
    model = Run(metadata.model["run_id"]) if metadata.model else None
    model = model if model and model.exists else None
    dev, test = (kept_scores(model, split) if model else [] for split in ("dev", "test"))
    baseline_name = baselines[0].name if baselines else BASE
    results: dict[str, Any] = {
        "study": metadata.name,
        "run_id": metadata.run_id,
        "entry_point": metadata.entry_point,
        "link": trials_link(run.fetch().info.experiment_id) if (run := metadata.run) else None,
        "objective": objective,
        "objectives": [objective, *metadata.further_objectives],
        "constraints": metadata.constraints,
        "data": metadata.data,
        **_progress(metadata, studies),
        "changes": [
            {"search": part} | {key: one[key] for key in ("time", "trials", "settings")}
            for part, own in changes.items()
            for one in own
        ],
        "baseline": "first base" if metadata.screen and baseline_name == BASE else baseline_name,
        "screen": [{k: v for k, v in base.items() if k != "sums"} for base in metadata.screen],
        "out_of_fold": bool(model and OUT_OF_FOLD in model.tags),
        "trials": trials,
        "best": best,
        "overall": overall(found, [winner["value"] for winner in best.values()])
        if len(found) == len(best) > 1
        else None,
        "base_kept": _base_kept(model, best),
        "model": metadata.model,
        "scores": model.fetch().data.metrics if model else {},
        "comparisons": {
            "dev": compare_scores([row for baseline in baselines for row in baseline.rows], dev),
            "test": compare_scores(_baseline_on_test(model, test), test) if model else [],
        },
        "over_never_answering": over_silence(test),
        "promotion": metadata.promotion,
        "standing": standing_of(metadata.model["name"], metadata.model["version"])
        if metadata.model and metadata.model["version"]
        else None,
        "baseline_model": _baseline_model(metadata, baselines),
        "first_is_plain": metadata.entry_point == "train-smart" and _first_is_plain(trials),
    }
    if metadata.further_objectives:
        fronts = {part: _pareto(metadata, study, runs) for part, study in studies.items()}
        for trial in trials:
            trial["pareto"] = trial["number"] in fronts[trial["domain"]]
        results["pareto"] = [trial["number"] for trial in trials if trial["pareto"]]
    return Results(results)


def _baseline_model(metadata: StudyMetadata, baselines: list[DevBaseline]) -> str | None:
    """The name of the reader that the gains are over."""
    if metadata.screen and metadata.entry_point == "train-expert":
        return metadata.screen[0]["model"]
    return next((baseline.reader["source"] for baseline in baselines if baseline.reader), None)


def _first_is_plain(trials: list[dict[str, Any]]) -> bool:
    """Whether SMART's terms are searched, and trial 0 has both off."""
    terms, first = ("smart_lambda", "bregman_mu"), trials[0] if trials else None
    if not first or first["deleted"] or first["state"] != "COMPLETE":
        return False
    params = Run(first["run_id"]).summary()["params"]
    used = any(trial["params"].get(term) for trial in trials for term in terms)
    return used and not any(params[term] for term in terms)


def _base_kept(model: Run | None, best: dict[str, Any]) -> list[str]:
    """The domains that the model answers with the untrained base, or else such searches."""
    if model and CANDIDATES in model.list_files():
        rows = model.read_table(CANDIDATES)
        return [row["domain"] for row in rows if row["chosen"] and not row["run_id"]]
    return [name for name, winner in best.items() if winner["base_kept"]]


def _baseline_on_test(model: Run, test: Rows) -> Rows:
    """Scores with no named baseline are of a base that had to answer, which suits no abstainer."""
    abstains = any(row.get("answer") == "" for row in test)
    return [] if abstains and BASELINE_NAME not in model.tags else kept_scores(model, "base/test")


def _outcome(trial: FrozenTrial, changes: list[dict[str, Any]]) -> dict[str, Any]:
    params = config_of(trial, changes)
    return {"params": params, "value": trial.value, "run_id": trial.user_attrs.get("run_id")}
