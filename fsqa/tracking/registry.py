"""Registered models: versions, aliases, and the decisions stored on them."""

import json
import re
from collections.abc import Callable
from typing import Any

from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.utils import get_results_from_paginated_fn

from fsqa.errors import InputError, require_known
from fsqa.tracking import store
from fsqa.tracking.runs import Run

Version = ModelVersion

CHALLENGER = "challenger"
CHAMPION = "champion"
# On a version: the outcome of its last decision, and each decision under a number.
_OUTCOME = "fsqa.gate"
_DECISION = "fsqa.decision."
# On a registered model: its former champions, the latest last.
_FORMER = "fsqa.former_champions"
_DESCRIPTION_CHARACTERS = 5000


def _every(search: Callable[..., Any]) -> list[Any]:
    return get_results_from_paginated_fn(lambda n, token: search(None, n, page_token=token), 1000)


def versions_of(name: str | None = None) -> list[ModelVersion]:
    """Oldest first. The name is matched here, so that it never enters a query."""
    versions = _every(store.client().search_model_versions)
    found = (version for version in versions if name in (None, version.name))
    return sorted(found, key=lambda version: (version.name, int(version.version)))


def aliases_of(name: str) -> dict[str, int]:
    models = _every(store.client().search_registered_models)
    require_known("model", name, known := {model.name: model for model in models})
    return {alias: int(number) for alias, number in known[name].aliases.items()}


@store.as_default()
def add_version(run: Run, model_id: str, name: str) -> int:
    """Makes a logged model a version of `name`, once, and calls it the challenger."""
    client = store.client()
    if not re.fullmatch(r"[^/@:]+", name):
        raise InputError(f"name: a model's name has no '/', '@' or ':', unlike {name!r}")
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code == "INVALID_PARAMETER_VALUE":
            raise InputError(f"name: {error.message}") from None
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    found = [version for version in versions_of(name) if version.run_id == run.id] or [
        client.create_model_version(name, f"models:/{model_id}", run.id, model_id=model_id)
    ]
    store.write_shared(
        lambda: client.set_registered_model_alias(name, CHALLENGER, found[0].version)
    )
    return int(found[0].version)


def find_version(uri: str) -> ModelVersion:
    client = store.client()
    parts = re.fullmatch(r"models:/([^/@]+)(?:@([\w-]+)|/(\d+))", uri)
    if not parts:
        raise InputError(f"model {uri!r}: expected models:/NAME@ALIAS or models:/NAME/VERSION")
    name, alias, number = parts.groups()
    try:
        if alias:
            return client.get_model_version_by_alias(name, alias)
        return client.get_model_version(name, number)
    except MlflowException as error:
        raise InputError(f"model {uri!r}: {error.message}") from None


def run_of(version: ModelVersion) -> str | None:
    """A version made in MLflow's UI names only its logged model."""
    if version.run_id or not str(version.source).startswith("models:/m-"):
        return version.run_id
    return (
        store.client().get_logged_model(str(version.source).removeprefix("models:/")).source_run_id
    )


def list_models() -> list[dict[str, Any]]:
    """Every version of every registered model."""
    versions = versions_of() if store.exists() else []
    aliases = {name: aliases_of(name) for name in {version.name for version in versions}}
    return [
        {
            "name": v.name,
            "version": int(v.version),
            "aliases": sorted(
                a for a, number in aliases[v.name].items() if number == int(v.version)
            ),
            "run_id": run_of(v),
            "gate": v.tags.get(_OUTCOME),
            "decisions": decisions_on(v),
        }
        for v in versions
    ]


def decisions_on(version: ModelVersion) -> list[dict[str, Any]]:
    """Oldest first."""
    tags = sorted(version.tags.items())
    return [json.loads(value) for key, value in tags if key.startswith(_DECISION)]


def record_decision(version: ModelVersion, decision: dict[str, Any]) -> None:
    key = f"{_DECISION}{len(decisions_on(version)) + 1:04}"
    for tag in ((key, json.dumps(decision)), (_OUTCOME, decision["outcome"])):
        store.client().set_model_version_tag(version.name, version.version, *tag)


def describe_version(version: ModelVersion, card: str) -> None:
    """The UI shows the description, which is short. The whole card is on the run."""
    short = card[:_DESCRIPTION_CHARACTERS]
    store.client().update_model_version(version.name, version.version, short)
    if run_id := run_of(version):
        Run(run_id).log_text(f"model-card-v{version.version}.md", card)


def former_champions(name: str) -> list[int]:
    """Those that a rollback can return to, the next one last."""
    former = json.loads(store.client().get_registered_model(name).tags.get(_FORMER, "[]"))
    existing = {int(version.version) for version in versions_of(name)}
    former = [number for number in former if number in existing]
    # A kill between the two writes of `crown` leaves the champion here too.
    while former and former[-1] == aliases_of(name).get(CHAMPION):
        former.pop()
    return former


def crown(name: str, number: int, former: list[int]) -> None:
    """Moves the alias. Whenever this is killed, no former champion is forgotten."""
    client = store.client()
    client.set_registered_model_tag(name, _FORMER, json.dumps([*former, number]))
    client.set_registered_model_alias(name, CHAMPION, str(number))
    client.set_registered_model_tag(name, _FORMER, json.dumps(former))
