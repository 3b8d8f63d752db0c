"""Running a study from its file to its registered model. Run again, it continues."""

import logging
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import optuna

from fsqa.errors import InputError
from fsqa.jobs.workbench import Workbench
from fsqa.sweep.finish import finish
from fsqa.sweep.plan import Plan, plan_study
from fsqa.sweep.record import Record, read_records
from fsqa.sweep.results import study_results
from fsqa.sweep.runs import place_in_study, runs_at
from fsqa.sweep.search import Search
from fsqa.sweep.storage import Storage
from fsqa.sweep.worker import work
from fsqa.tracking import store
from fsqa.tracking.provenance import code_tags
from fsqa.tracking.runs import CAUSE, Run, ending

log = logging.getLogger(__name__)


def run_study(
    study: str | Path, overrides: Sequence[str] = (), data_dir: str | Path | None = None
) -> dict[str, Any]:
    """`overrides` are `KEY=VALUE` texts, as `--set` takes them. Gives what `show_study` gives."""
    bench = Workbench()
    plan = plan_study(study, overrides, Path(data_dir) if data_dir else None, bench)
    storage, name = Storage(), plan.spec.name
    with storage.lock(f"study {name}"):
        record, searches, parent = _open(plan, storage)
    with ending(parent):
        work(searches, record, bench)
        with storage.lock(f"study {name}"):
            record = read_records(storage)[name]
            record.model = finish(searches, record, bench)
            record.save(storage)
        results = study_results(record, storage)
        parent.log_json("results.json", results)
        logged = parent.fetch().data.metrics
        parent.log_metrics({k: v for k, v in results["scores"].items() if logged.get(k) != v})
    return results


def _open(plan: Plan, storage: Storage) -> tuple[Record, list[Search], Run]:
    """Creates the study, or checks that this is the one that was started."""
    spec = plan.spec
    optuna.create_study(
        study_name=spec.name,
        storage=storage.optuna,
        direction=spec.objective.direction,
        load_if_exists=True,
    )
    record = read_records(storage).get(spec.name) or Record(spec.name, uuid.uuid4().hex[:16])
    if record.searches and (spec.name in record.searches.values()) == bool(spec.for_each):
        raise InputError(
            f"for_each: the study {spec.name!r} was started with another setting; "
            "restore it, or start a new study with --set name=NEW_NAME"
        )
    searches = [Search(plan, part, storage) for part in plan.parts]
    for search in searches:
        search.require_unchanged()
    record.entry_point, record.budget = spec.entry_point, plan.budget
    record.metric, record.direction = plan.target.metric, spec.objective.direction
    record.searches = {search.part.name: search.name for search in searches}
    record.save(storage)

    store.client(create=True)
    place = place_in_study(record, "study", spec.name, None, code_tags())
    found = runs_at(place)
    if record.run_id and not found:
        raise InputError(
            f"the run of the study {spec.name!r} ({record.run_id}) is not in this MLflow store; "
            "restore it, or start a new study with --set name=NEW_NAME"
        )
    parent = found[0] if found else Run.start(place)
    record.run_id = parent.id
    record.save(storage)
    parent.log_json("study.json", spec.model_dump(by_alias=True, mode="json"))
    parent.delete_tag(CAUSE)
    done, total = sum(search.finished() for search in searches), plan.budget * len(searches)
    if done < total:
        parent.set_status("RUNNING")
    log.info("study %s: %d of %d trials are done", spec.name, done, total)
    return record, searches, parent
