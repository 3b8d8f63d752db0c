"""Running a study from its file to its registered model. Run again, it continues."""

import logging
import os
import time
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import optuna

from fsqa import folders
from fsqa.errors import InputError, redact
from fsqa.jobs.workbench import Workbench
from fsqa.sweep.finish import finish, promote, summarise
from fsqa.sweep.plan import Plan, plan_study
from fsqa.sweep.pools import Job, Pool, dask_pool, local_pool, visible_gpus
from fsqa.sweep.record import Record, read_records, store_dev_examples
from fsqa.sweep.results import study_results
from fsqa.sweep.search import Search, open_searches
from fsqa.sweep.storage import Storage, storage_url
from fsqa.sweep.supervisor import supervise
from fsqa.sweep.worker import work
from fsqa.tracking import store
from fsqa.tracking.provenance import code_tags
from fsqa.tracking.runs import CAUSE, PARENT, SNAPSHOT, STUDY, Run, find_runs
from fsqa.tracking.shipping import send_inputs
from fsqa.tracking.slots import ending
from fsqa.tracking.sqlite import sqlite_file
from fsqa.tracking.ui import save_view

log = logging.getLogger(__name__)

_FEW_DEV = 20
_NEW_NAME = "restore it, or start a new study with --set name=NEW_NAME"


def run_study(
    study: str | Path,
    overrides: Sequence[str] = (),
    data_dir: str | Path | None = None,
    *,
    workers: int | None = None,
    storage: str | None = None,
    scheduler: str | None = None,
    dry_run: bool = False,
) -> dict[str, Any]:
    """`overrides` are `KEY=VALUE` texts, as `--set` takes them.

    Gives what `show_study` gives, or with `dry_run` the plan.
    """
    started, url = time.time(), storage_url(storage)
    if scheduler:
        _require_shared_stores(url)
    bench = Workbench()
    plan = plan_study(study, overrides, Path(data_dir) if data_dir else None, bench, url)
    gpus = visible_gpus() if plan.target.fixed.get("device", "auto") in ("auto", "cuda") else []
    count = workers or len(gpus) or 1
    for part in (part for part in plan.parts if 0 < len(part.dev) < _FEW_DEV):
        log.warning(
            "%s: only %d dev examples, so luck will pick the winner", part.name, len(part.dev)
        )
    if dry_run:
        return plan.describe() | {"workers": scheduler or count}

    store.require_writable()
    name, invocation = plan.spec.name, uuid.uuid4().hex
    deadline = started + (plan.spec.timeout or float("inf"))
    with ExitStack() as stack:
        pool: Pool | None = None
        if scheduler:
            pool = stack.enter_context(dask_pool(scheduler, workers))
            store.require_shared_artifacts(name)
        elif count > 1:
            pool = stack.enter_context(local_pool(count, gpus))
        shared = Storage(url)
        with shared.lock(f"study {name}"):
            record, searches, parent = _open(plan, shared)
        with ending(parent):
            if pool and any(search.finished() < plan.budget for search in searches):
                job = _job(plan, url, parent if scheduler else None, bench)
                # Workers stop when they find this lock free.
                with shared.lock(invocation):
                    supervise(pool, Job(job, invocation=invocation, deadline=deadline), searches)
            else:
                work(searches, record, bench, invocation, deadline)
            with shared.lock(f"study {name}"):
                return _conclude(searches, shared, parent, bench)


def _conclude(
    searches: list[Search], storage: Storage, parent: Run, bench: Workbench
) -> dict[str, Any]:
    record = read_records(storage)[searches[0].plan.spec.name]
    if (model := finish(searches, record, bench)) != record.model:
        record.model, record.promotion = model, None
    record.save(storage)
    if model and not record.promotion and searches[0].plan.spec.promote:
        record.promotion = promote(model, searches[0].plan)
        record.save(storage)
    summarise(results := study_results(record, storage), parent)
    return results


def _require_shared_stores(url: str) -> None:
    cause = "workers on other machines cannot reach"
    if sqlite_file(url):
        raise InputError(f"--scheduler: {cause} a SQLite file; give --storage postgresql://...")
    if not store.is_server():
        raise InputError(
            f"--scheduler: {cause} this MLflow store; set MLFLOW_TRACKING_URI to a server"
        )


def _job(plan: Plan, url: str, shipping: Run | None, bench: Workbench) -> dict[str, Any]:
    """With `shipping`, the workers are elsewhere, and the local files travel on that run."""
    env = {k: v for k, v in os.environ.items() if k.startswith("MLFLOW_TRACKING_")}
    env["MLFLOW_TRACKING_URI"] = store.tracking_uri()
    if not shipping:
        env["FSQA_HOME"] = str(folders.home())
    spec = plan.spec.model_dump(by_alias=True, mode="json", exclude_unset=True, exclude={"timeout"})
    return {
        "spec": spec | {"params": plan.target.given},
        "root": str(plan.root),
        "project": plan.target.project_entry(),
        "inputs": send_inputs(shipping, plan.target.inputs(plan.space.edges(), bench))
        if shipping
        else {},
        "storage": url,
        "env": env,
    }


def _open(plan: Plan, storage: Storage) -> tuple[Record, list[Search], Run]:
    """Creates the study, or checks that this is the one that was started."""
    spec = plan.spec
    store.client(create=True)
    record = read_records(storage).get(spec.name) or _new_record(plan)
    optuna.create_study(
        study_name=spec.name,
        storage=storage.optuna,
        direction=spec.objective.direction,
        load_if_exists=True,
    )
    if record.searches and (spec.name in record.searches.values()) == bool(spec.for_each):
        raise InputError(f"for_each: the study {spec.name!r} had another setting; {_NEW_NAME}")
    searches = open_searches(plan, storage)
    record.entry_point, record.budget = spec.entry_point, plan.budget
    record.metric, record.direction = plan.target.metric, spec.objective.direction
    record.searches = {search.part.name: search.name for search in searches}
    record.save(storage)

    place = record.place("study", spec.name, None, code_tags())
    if record.run_id and not store.client().get_experiment_by_name(spec.name):
        raise InputError(
            f"the runs of the study {spec.name!r} are not in the MLflow store "
            f"{redact(store.tracking_uri())}; use the store that has them, "
            "or start a new study with --set name=NEW_NAME"
        )
    parent = next(iter(place.runs()), None) or place.open()
    if record.run_id not in (None, parent.id):
        log.warning("the study's own run was deleted, so its trials are now under a new one")
        for run in find_runs(spec.name, {PARENT: str(record.run_id)}):
            run.set_tags({PARENT: parent.id})
    if copy := plan.target.freeze_code(record.key):
        parent.set_tags({SNAPSHOT: copy})
    record.run_id = parent.id
    record.save(storage)
    parent.log_json("study.json", spec.model_dump(by_alias=True, mode="json", exclude_unset=True))
    for part in (part for part in plan.parts if part.dev):
        store_dev_examples(record, part.name, part.dev)
    _save_view(plan)
    parent.delete_tag(CAUSE)
    done, total = sum(search.finished() for search in searches), plan.budget * len(searches)
    if done < total:
        parent.set_status("RUNNING")
    log.info("study %s: %d of %d trials are done", spec.name, done, total)
    return record, searches, parent


def _new_record(plan: Plan) -> Record:
    name = plan.spec.name
    if find_runs(name, {STUDY: name}):
        raise InputError(
            f"MLflow has runs of a study called {name!r}, but its trials are not in this storage. "
            f"If {folders.STATE} was deleted or left behind, restore it; if the study used "
            "--storage, give that again. Otherwise start a new study with --set name=NEW_NAME"
        )
    target = plan.target
    return Record(name, uuid.uuid4().hex[:16], at=target.at, parameters=list(target.parameters))


def _save_view(plan: Plan) -> None:
    metrics, direction = [plan.target.metric], plan.spec.objective.direction
    if plan.target.fixed.get("select_by") == plan.target.metric:
        metrics = [f"best/{plan.target.metric}", "best/epoch"]
    varied = dict.fromkeys(name for config in plan.space.edges() for name in config)
    save_view(plan.spec.name, metrics, list(varied), ascending=direction == "minimize")
