"""Reading a study's results, as `study show` and `study list` give them."""

from typing import Any

import optuna
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from fsqa.errors import require_known
from fsqa.sweep.corrected import described, estimates, overall
from fsqa.sweep.record import Record, read_records
from fsqa.sweep.storage import Storage, existing_storage
from fsqa.tracking.results import compare_scores, kept_scores
from fsqa.tracking.runs import Run
from fsqa.tracking.ui import trials_link


def ranked(study: optuna.Study) -> list[FrozenTrial]:
    """The complete trials, best first. The earlier one wins a tie."""
    sign = -1 if study.direction == StudyDirection.MAXIMIZE else 1
    trials = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
    return sorted(trials, key=lambda trial: (sign * trial.values[0], trial.number))


def open_study(name: str, storage: str | None) -> tuple[Record, Storage]:
    found = existing_storage(storage)
    require_known("study", name, records := read_records(found) if found else {})
    assert found
    return records[name], found


def show_study(name: str, storage: str | None = None) -> dict[str, Any]:
    return study_results(*open_study(name, storage))


def list_studies(storage: str | None = None) -> list[dict[str, Any]]:
    found = existing_storage(storage)
    return [_overview(record, found) for record in read_records(found).values()] if found else []


def searches_of(record: Record, storage: Storage) -> dict[str, optuna.Study]:
    return {
        part: optuna.load_study(study_name=name, storage=storage.optuna)
        for part, name in (record.searches or {}).items()
    }


def _overview(record: Record, storage: Storage) -> dict[str, Any]:
    studies = searches_of(record, storage)
    return {
        "study": record.name,
        "run_id": record.run_id,
        "entry_point": record.entry_point,
        "finished": sum(t.state.is_finished() for study in studies.values() for t in study.trials),
        "budget": record.budget * len(studies),
        "model": record.model,
    }


def study_results(record: Record, storage: Storage) -> dict[str, Any]:
    studies = searches_of(record, storage)
    trials = [
        {"number": trial.number, "domain": part, "state": trial.state.name}
        | _outcome(trial)
        | {name: trial.user_attrs.get(name) for name in ("values", "cause")}
        for part, study in studies.items()
        for trial in study.trials
    ]
    best, found = {}, []
    for part, study in studies.items():
        for winner in ranked(study)[:1]:
            found.append(estimates(study, winner, record))
            best[part] = {"number": winner.number} | _outcome(winner) | described(found[-1])
    model = Run(record.model["run_id"]) if record.model else None
    return {
        "study": record.name,
        "run_id": record.run_id,
        "entry_point": record.entry_point,
        "link": record.run_id and trials_link(Run(record.run_id)),
        "objective": {"metric": record.metric, "direction": record.direction},
        "trials": trials,
        "best": best,
        "overall": overall(found, [winner["value"] for winner in best.values()]),
        "model": record.model,
        "scores": model.fetch().data.metrics if model else {},
        "comparisons": {split: _against_base(model, split) for split in ("dev", "test")},
        "promotion": record.promotion,
    }


def _against_base(model: Run | None, split: str) -> list[dict[str, Any]]:
    if not model:
        return []
    return compare_scores(kept_scores(model, f"base/{split}"), kept_scores(model, split))


def _outcome(trial: FrozenTrial) -> dict[str, Any]:
    attrs = trial.user_attrs
    return {"params": attrs["config"], "value": trial.value, "run_id": attrs.get("run_id")}
