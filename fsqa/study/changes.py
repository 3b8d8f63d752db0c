"""What may change when a study is continued, and what may not."""

import logging
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from fsqa.errors import InputError
from fsqa.study.metadata import FINGERPRINT
from fsqa.study.plan import Plan
from fsqa.study.ranking import runs_of

log = logging.getLogger(__name__)

# On a search: each change, with its `time`, the count of `trials` before it, and its `settings`.
CHANGES = "fsqa.changes"
# These decide which trials there are, and not what any of them scores.
_FREE = ("search.", "sampler", "pruner")
# Starts the fingerprint's key for a model that only some trials use.
_REVISION = "the revision of "


def _fingerprint(plan: Plan, search: str) -> dict[str, Any]:
    """What has to stay the same for old and new trials to be comparable."""
    spec, found = plan.spec, plan.recipe.fingerprint(plan.params_on_cpu(search, plan.space.first()))
    for config in plan.space.edges if plan.trains else ():
        for name in config.keys() & {"model", "augment_model"}:
            own = plan.recipe.fingerprint(plan.params_on_cpu(search, config))
            found[_REVISION + config[name]] = own[f"params.{name}"]
    if spec.screen:
        revisions = ", ".join(plan.trainer.cache.pretrained(m).revision[:12] for m in plan.bases)
        found["screen"] = f"the models {revisions}, max_latency {spec.screen.max_latency}"
    settings = ("project", "entry_point", "sampler", "seed", "repeats")
    limits = {"further objectives": plan.objectives()[1:], "constraints": plan.constraints()}
    return {
        **{name: getattr(spec, name) for name in settings},
        "objective": f"{spec.objective.direction} {plan.metric}",
        "objective.at": plan.at,
        "pruner": plan.pruner,
        **{name: value for name, value in limits.items() if value},
        **{f"search.{name}": str(axis) for name, axis in plan.space.axes.items()},
        **{k: v for k, v in found.items() if k not in [f"params.{n}" for n in plan.varied]},
    }


def check_changes(plan: Plan, search: str, study: optuna.Study, at: str) -> None:
    """Records a change to what is searched, and refuses any that makes trials incomparable."""
    now = _fingerprint(plan, search)
    if (stored := study.user_attrs.get(FINGERPRINT)) is None:
        study.set_user_attr(FINGERPRINT, now)
        return
    # A model may join or leave the search, but may not change.
    revisions = {k: v for k, v in (now | stored).items() if k.startswith(_REVISION)}
    implied = {f"params.{name}": value for name, value in plan.implied.items()}
    implied["objective.at"] = at
    known = {*now, *(f"params.{name}" for name in plan.varied)}
    then = {key: value for key, value in implied.items() if key in known} | stored | revisions
    now = revisions | now
    pairs = {key: [then.get(key), now.get(key)] for key in then | now}
    changed = {key: pair for key, pair in pairs.items() if _differs(*pair)}
    joined = {f"params.{name}" for name in plan.varied}
    refused = [key for key in changed if not key.startswith(_FREE) and key not in joined]
    trials = study.get_trials(deepcopy=False) if changed else []
    # A function that has only ever failed may be mended, as there is nothing to compare with.
    is_mended = bool(plan.function and refused) and "objective" not in refused
    is_mended &= all(trial.state == TrialState.FAIL for trial in trials)
    if refused and not is_mended:
        name = plan.spec.name
        raise InputError(
            f"the study {study.study_name!r} was started with other settings:"
            f"{_lines({key: changed[key] for key in refused})}\n"
            "Restore them to continue it, or start a new study with --set name=NEW_NAME; "
            f"--set warm_start={name} has that try this one's best configurations first"
        )
    if changed:
        time = datetime.now(UTC).isoformat(timespec="seconds")
        change: dict[str, Any] = {"time": time, "trials": len(trials), "settings": changed}
        change["starts_afresh"] = is_mended
        # A fingerprint has digests in place of models and paths, so a run's own record comes first.
        runs = (run for trial in reversed(trials) for run in runs_of(trial))
        used: dict[str, Any] = next((run.summary()["params"] for run in runs), {})
        change["fixed"] = {
            name: used.get(name, was)
            for key, (was, _) in changed.items()
            if key in then and (name := key.removeprefix("params.")) in plan.varied
        }
        study.set_user_attr(CHANGES, [*study.user_attrs.get(CHANGES, ()), change])
        log.info(
            "%s keeps its %d trials, with these changes:%s", search, len(trials), _lines(changed)
        )
    if changed or revisions.keys() - stored.keys():
        study.set_user_attr(FINGERPRINT, now)


def _differs(then: Any, now: Any) -> bool:
    """1 and 1.0 are the same, and 1 and true are not."""
    return then != now or isinstance(then, bool) != isinstance(now, bool)


def _lines(changed: Mapping[str, list[Any]]) -> str:
    return "".join(f"\n  {key}: was {was}, is now {now}" for key, (was, now) in changed.items())


def config_of(trial: FrozenTrial, changes: list[dict[str, Any]]) -> dict[str, Any]:
    """Its configuration, with what it had for the parameters that joined the search after it."""
    later = [change["fixed"] for change in reversed(changes) if trial.number < change["trials"]]
    return {k: v for fixed in later for k, v in fixed.items()} | trial.user_attrs["config"]
