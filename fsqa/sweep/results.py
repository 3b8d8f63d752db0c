"""Reading a study's results, as `study show` and `study list` give them."""

from typing import Any

import optuna
from optuna.trial import FrozenTrial

from fsqa.errors import require_known
from fsqa.stats.comparison import Rows, over_silence
from fsqa.stats.wording import BASE
from fsqa.sweep.corrected import baseline_of, described, estimates, overall
from fsqa.sweep.ranking import is_deleted, winner_of
from fsqa.sweep.record import Record, read_records
from fsqa.sweep.storage import Storage, existing_storage
from fsqa.tracking.results import BASELINE, CANDIDATES, compare_scores, kept_scores
from fsqa.tracking.runs import Run
from fsqa.tracking.ui import trials_link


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
        | {"deleted": is_deleted(trial)}
        for part, study in studies.items()
        for trial in study.trials
    ]
    best, found, baselines = {}, [], []
    for part, study in studies.items():
        if winner := winner_of(study):
            baseline = baseline_of(record, part, study)
            baselines += [baseline] if baseline else []
            found.append(estimates(study, winner, baseline, record))
            best[part] = {"number": winner.number} | _outcome(winner) | described(found[-1])
    model = Run(record.model["run_id"]) if record.model else None
    model = model if model and model.exists else None
    dev, test = (kept_scores(model, split) if model else [] for split in ("dev", "test"))
    return {
        "study": record.name,
        "run_id": record.run_id,
        "entry_point": record.entry_point,
        "link": trials_link(run) if (run := record.run) else None,
        "objective": {"metric": record.metric, "direction": record.direction, "at": record.at},
        "baseline": baselines[0].name if baselines else BASE,
        "trials": trials,
        "best": best,
        "overall": overall(found, [winner["value"] for winner in best.values()]),
        "base_kept": _base_kept(model, best),
        "model": record.model,
        "scores": model.fetch().data.metrics if model else {},
        "comparisons": {
            "dev": compare_scores([row for baseline in baselines for row in baseline.rows], dev),
            "test": compare_scores(_baseline_on_test(model, test), test) if model else [],
        },
        "over_never_answering": over_silence(test),
        "promotion": record.promotion,
    }


def _base_kept(model: Run | None, best: dict[str, Any]) -> list[str]:
    """The domains that the model answers with the untrained base, or else such searches."""
    if model and CANDIDATES in model.list_files():
        rows = model.read_table(CANDIDATES)
        return [row["domain"] for row in rows if row["chosen"] and not row["run_id"]]
    return [name for name, winner in best.items() if winner["base_kept"]]


def _baseline_on_test(model: Run, test: Rows) -> Rows:
    """Scores with no named baseline are of a base that had to answer, which suits no abstainer."""
    abstains = any(row.get("answer") == "" for row in test)
    return [] if abstains and BASELINE not in model.tags else kept_scores(model, "base/test")


def _outcome(trial: FrozenTrial) -> dict[str, Any]:
    attrs = trial.user_attrs
    return {"params": attrs["config"], "value": trial.value, "run_id": attrs.get("run_id")}
