"""A study from start to end: plan it, open it, run its trials, finish. Run again, it continues."""

import logging
import math
import os
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import FrozenTrial

from fsqa import folders, interrupts
from fsqa.errors import FsqaError, InputError, redact
from fsqa.registry.model_card import write_card
from fsqa.registry.promotion import promote_model, register_model
from fsqa.registry.versions import decisions_on, finish_move
from fsqa.stats.wording import with_overall
from fsqa.study.metadata import StudyMetadata, read_studies, store_dev_examples
from fsqa.study.plan import CHOSEN, Plan, plan_study
from fsqa.study.pools import Job, Pool, dask_pool, local_pool, send_inputs, supervise, visible_gpus
from fsqa.study.preflight import require_device, use_any_device
from fsqa.study.ranking import EXCESS, best_first, winner_of
from fsqa.study.results import best_configurations, open_study, study_results
from fsqa.study.search import Search, open_searches
from fsqa.study.storage import Storage, quiet_optuna, storage_url
from fsqa.study.worker import work
from fsqa.tracking import store
from fsqa.tracking.attempts import ending
from fsqa.tracking.provenance import code_tags
from fsqa.tracking.runs import CAUSE, PARENT, SNAPSHOT, STUDY, Run, find_runs, safe_key
from fsqa.tracking.scores import REPORT, STUDY_RESULTS
from fsqa.tracking.sqlite import sqlite_file
from fsqa.tracking.ui import save_view, trials_link
from fsqa.tracking.weights import find_version

log = logging.getLogger(__name__)

_FEW_DEV = 20
_NEW_NAME = "start a new study with --set name=NEW_NAME"


@quiet_optuna()
def run_study(
    study: str | Path | Mapping[str, Any],
    overrides: Sequence[str] = (),
    data_dir: str | Path | None = None,
    *,
    workers: int | None = None,
    storage: str | None = None,
    scheduler: str | None = None,
    dry_run: bool = False,
) -> dict[str, Any]:
    """Runs or continues a study file or a shipped study, and gives what `show_study` gives.

    `study` may also be the file's keys as a dict, whose `function` may be a callable.
    `overrides` are `KEY=VALUE` texts, as `--set` takes them. `dry_run` only gives the plan.
    """
    started, url = time.time(), storage_url(storage)
    if scheduler:
        _require_shared_stores(url)
    plan = plan_study(study, overrides, Path(data_dir) if data_dir else None, url)
    wants_gpu = plan.settings.get("device", "auto") in ("auto", "cuda")
    gpus = visible_gpus(use_torch=plan.trains) if wants_gpu else []
    count = workers or (0 if plan.function else len(gpus)) or 1
    for domain, prepared in plan.searches.items():
        if 0 < (size := len(prepared.examples("dev"))) < _FEW_DEV:
            log.warning("%s: only %d dev examples, too few to tell trials apart", domain, size)
    for earlier in () if plan.began else plan.spec.warm_start:
        open_study(earlier, url)
    if scheduler:
        use_any_device(plan)
    elif count == 1:
        require_device(plan)
    if dry_run:
        return plan.describe() | {"workers": scheduler or count}

    store.require_writable()
    name, invocation = plan.spec.name, uuid.uuid4().hex
    deadline = started + (plan.spec.timeout or math.inf)
    with ExitStack() as stack:
        pool: Pool | None = None
        if scheduler:
            pool = stack.enter_context(dask_pool(scheduler, workers))
            store.require_shared_artifacts(name)
        elif count > 1:
            pool = stack.enter_context(local_pool(count, gpus))
        shared = Storage(url)
        stack.enter_context(interrupts.deferred())
        with shared.lock(f"study {name}"):
            searches, parent = _open(plan, shared)
        with ending(parent):
            if pool and any(search.finished() < search.budget for search in searches):
                job = _job(plan, url, parent if scheduler else None)
                if plan.bases and not scheduler:
                    plan.trainer.cache.clear()  # Of what the screen left on the workers' device.
                # Workers stop when they find this lock free.
                with shared.lock(invocation):
                    supervise(pool, Job(job, invocation=invocation, deadline=deadline), searches)
            else:
                work(searches, invocation, deadline)
            with shared.lock(f"study {name}"):
                return _finish(searches, parent)


def _require_shared_stores(url: str) -> None:
    cause = "--scheduler: workers on other machines cannot reach"
    if sqlite_file(url):
        raise InputError(f"{cause} a SQLite file; give --storage postgresql://...")
    if not store.is_server():
        raise InputError(f"{cause} this MLflow store; set MLFLOW_TRACKING_URI to a server")


def _job(plan: Plan, url: str, staging: Run | None) -> dict[str, Any]:
    """What a worker is told. One on another machine gets the local files from the `staging` run."""
    env = {
        k: v
        for k, v in os.environ.items()
        if k.startswith(("MLFLOW_TRACKING_", "MLFLOW_REGISTRY_"))
    }
    env["MLFLOW_TRACKING_URI"] = store.tracking_uri()
    files: dict[Path, list[Path]] = {}
    if staging:
        for config in [plan.space.first(), *plan.space.edges]:
            files |= plan.recipe.local_files(plan.params("", config))
    else:
        env["FSQA_HOME"] = str(folders.home())
    spec = plan.spec.model_dump(by_alias=True, mode="json", exclude_unset=True, exclude={"timeout"})
    return {
        "spec": spec | {"params": plan.given},
        "root": str(plan.root),
        "project": plan.project and asdict(plan.project) | {"path": str(plan.project.folder)},
        "function": plan.function and plan.function.packed(),
        "revisions": plan.trainer.cache.hub_revisions if plan.trains else {},
        "inputs": send_inputs(staging, files) if staging else {},
        "storage": url,
        "env": env,
    }


def _open(plan: Plan, storage: Storage) -> tuple[list[Search], Run]:
    """Creates the study and its own run, or checks that this is the one that was started."""
    spec, direction = plan.spec, plan.spec.objective.direction
    store.client(create=True)
    metadata = read_studies(storage).get(spec.name) or _new_metadata(plan)
    if metadata.searches and (spec.name in metadata.searches.values()) == bool(spec.for_each):
        raise InputError(
            f"for_each: the study began with another setting; restore it, or {_NEW_NAME}"
        )
    if metadata.run_id and not store.client().get_experiment_by_name(spec.name):
        raise InputError(
            f"the runs of the study {spec.name!r} are not in the MLflow store "
            f"{redact(store.tracking_uri())}; use the store that has them, or {_NEW_NAME}"
        )
    optuna.create_study(
        study_name=spec.name, storage=storage.optuna, direction=direction, load_if_exists=True
    )
    if plan.bases and not metadata.screen and not metadata.searches:
        _screen(plan, metadata, storage)
    for name in plan.searches.keys() - metadata.carried.keys() if spec.warm_start else ():
        metadata.carried[name] = best_configurations(spec.warm_start, name, storage)
    searches = open_searches(plan, metadata, storage)
    metadata.entry_point, metadata.trains = plan.recipe.name, plan.trains
    metadata.data = plan.recipe.data_digests(plan.params("", plan.space.first()))
    metadata.continuous = [name for name, axis in plan.space.axes.items() if not axis.values()]
    metadata.budget = max(search.budget for search in searches)
    metadata.metric, metadata.direction = plan.metric, direction
    metadata.further_objectives, metadata.constraints = plan.objectives()[1:], plan.constraints()
    metadata.searches = {search.domain: search.name for search in searches}
    metadata.save(storage)

    parent = _parent_run(metadata, storage)
    for search in searches if plan.bases else ():
        _ = search.baseline  # Stored now, while the screen's answers are at hand.
    if copy := plan.freeze_code(metadata.key):
        parent.set_tags({SNAPSHOT: copy})
    parent.log_json("study.json", spec.model_dump(by_alias=True, mode="json", exclude_unset=True))
    for domain, prepared in plan.searches.items():
        if examples := prepared.examples("dev"):
            store_dev_examples(metadata, domain, examples)
    _save_view(plan, parent, [])
    parent.delete_tag(CAUSE)
    done, total = sum(s.finished() for s in searches), sum(s.budget for s in searches)
    if done < total:
        parent.set_status("RUNNING")
        metadata.ended = False
        metadata.save(storage)
        _renew_report(parent, metadata, storage)
    log.info("study %s: %d of %d trials are done", spec.name, done, total)
    link = trials_link(parent.fetch().info.experiment_id)
    log.info("to watch it, %sopen %s", "" if store.is_server() else "run `fsqa ui` and ", link)
    return searches, parent


def _save_view(plan: Plan, parent: Run, winners: list[str]) -> None:
    columns = [plan.score_key, *plan.other_metrics, *(["best/epoch"] if plan.trains else [])]
    ascending = plan.spec.objective.direction == "minimize"
    save_view(parent, columns, plan.varied, winners, ascending=ascending)


def _parent_run(metadata: StudyMetadata, storage: Storage) -> Run:
    """The run that the study's other runs are nested under."""
    key = metadata.run_key("study", metadata.name, None, code_tags())
    parent = next(iter(key.runs()), None) or key.open()
    if metadata.run_id not in (None, parent.id):
        log.warning("the study's own run was deleted, so its trials are now under a new one")
        for run in find_runs(metadata.name, {PARENT: str(metadata.run_id)}):
            run.set_tags({PARENT: parent.id})
    metadata.run_id = parent.id
    metadata.save(storage)
    return parent


def _screen(plan: Plan, metadata: StudyMetadata, storage: Storage) -> None:
    from fsqa.study.screen import screen_bases  # It needs torch.

    metadata.save(storage)
    with ending(_parent_run(metadata, storage)):
        metadata.screen = screen_bases(plan, metadata)
    metadata.save(storage)
    plan.use_base(next(base["model"] for base in metadata.screen if base["outcome"] == CHOSEN))


def _new_metadata(plan: Plan) -> StudyMetadata:
    name = plan.spec.name
    if find_runs(name, {STUDY: name}):
        raise InputError(
            f"MLflow has runs of a study called {name!r}, but its trials are not in this storage. "
            f"If {folders.STATE} was deleted or left behind, restore it; if the study used "
            f"--storage, give that again. Otherwise {_NEW_NAME}"
        )
    key, parameters = uuid.uuid4().hex[:16], list(plan.recipe.defaults)
    return StudyMetadata(name, key, at=plan.at, parameters=parameters, default_pruner="auto")


def _finish(searches: list[Search], parent: Run) -> dict[str, Any]:
    """Gives the results, and logs them on the study's run. What was done before is skipped."""
    plan, storage = searches[0].plan, searches[0].storage
    metadata = read_studies(storage)[plan.spec.name]  # Another command may have finished it.
    winners, run = [_winner(search) for search in searches], None
    if plan.trains:
        # Imported here because it needs torch, which other studies do without.
        from fsqa.study.final_model import make_final_model

        run = make_final_model(searches, winners, metadata)
    elif plan.spec.register_as:
        run = Run(winners[0].user_attrs["run_id"])
        parent.log_json(STUDY_RESULTS, study_results(metadata, storage))  # Promotion reads these.
    if run:
        _register(run, plan, metadata, storage)
    metadata.concluded, metadata.ended = [search.domain for search in searches], True
    metadata.save(storage)
    results = study_results(metadata, storage)
    parent.log_json(STUDY_RESULTS, results)
    if (model := results["model"]) and model["version"]:
        with suppress(InputError):  # The user may have deleted the version since.
            write_card(model["name"], model["version"])
    figures, logged = dict(results["scores"]), parent.fetch().data.metrics
    for name, best in with_overall(results):
        figures[plan.score_key] = best["value"]  # The last is the whole.
        if best["gain"]:
            figures[f"corrected/{name}/score"] = best["corrected"]
            figures[f"corrected/{name}/gain"] = best["gain"]["value"]
    parent.log_metrics({k: v for k, v in figures.items() if logged.get(safe_key(k)) != v})
    _save_view(plan, parent, [winner.user_attrs["run_id"] for winner in winners])
    _renew_report(parent, metadata, storage)
    return results


def _renew_report(parent: Run, metadata: StudyMetadata, storage: Storage) -> None:
    """A page that was logged earlier must not outlive the state that it describes."""
    if REPORT in parent.list_files():
        from fsqa.study.report import report_page

        parent.log_text(REPORT, report_page(metadata, storage))


def _register(run: Run, plan: Plan, metadata: StudyMetadata, storage: Storage) -> None:
    """Stores the study's model, and any decision on promoting it, in `metadata`."""
    name = plan.spec.register_as
    model: dict[str, Any] = {"run_id": run.id, "name": name, "version": None}
    # Registering again would pull back an alias that the user has moved since.
    if not metadata.model or metadata.model | {"version": None} != model:
        model["version"] = register_model(run.id, name)["version"] if name else None
        metadata.model, metadata.promotion = model, None
    metadata.save(storage)
    if name and plan.spec.promote and not metadata.promotion:
        about = {"name": name, "version": metadata.model["version"]}
        finish_move(name)
        # A decision that was made just before a kill is not made twice.
        if made := decisions_on(find_version("models:/{name}/{version}".format(**about))):
            metadata.promotion = about | made[0] | {"promoted": made[0]["outcome"] != "refused"}
        else:
            metadata.promotion = promote_model(**about, **plan.hardware if plan.trains else {})
        metadata.save(storage)


def _winner(search: Search) -> FrozenTrial:
    search.keep_best()
    if winner := winner_of(search.study):
        return winner
    if not best_first(search.study) and any(EXCESS in t.user_attrs for t in search.trials):
        raise FsqaError(
            f"no trial of {search.name} met the constraints; `fsqa study show` has their figures. "
            "Raise `trials`, or widen the search"
        )
    if best_first(search.study):
        raise FsqaError(
            f"the runs of all the complete trials of {search.name} were deleted; "
            "restore one with `mlflow runs restore`, or raise `trials`"
        )
    cause = search.trials[-1].user_attrs.get("cause", "it was pruned")
    raise FsqaError(f"no trial of {search.name} completed; the last one: {cause}")
