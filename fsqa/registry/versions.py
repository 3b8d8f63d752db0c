"""Registered models: versions, aliases, and the decisions stored on them."""

import json
import re
from difflib import SequenceMatcher
from typing import Any

from mlflow.entities import Metric
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from fsqa.errors import InputError, require_known
from fsqa.tracking import store
from fsqa.tracking.runs import Run
from fsqa.tracking.weights import find_version

CHALLENGER = "challenger"
CHAMPION = "champion"
# On a version: the outcome of its last decision, and each decision under a number.
_OUTCOME = "fsqa.gate"
_DECISION = "fsqa.decision."
# On a registered model: its former champions, the latest last.
_FORMER = "fsqa.former_champions"
# On a registered model: the move of its champion that was last begun.
_MOVE = "fsqa.move"
_DESCRIPTION_CHARACTERS = 5000


def versions_of(name: str | None = None) -> list[ModelVersion]:
    """A model's versions, oldest first. The name is matched here, and never enters a query."""
    versions = store.every(store.client().search_model_versions)
    found = (version for version in versions if name in (None, version.name))
    return sorted(found, key=lambda version: (version.name, int(version.version)))


def aliases_of(name: str) -> dict[str, int]:
    models = store.every(store.client().search_registered_models)
    require_known("model", name, known := {model.name: model for model in models})
    return {alias: int(number) for alias, number in known[name].aliases.items()}


@store.as_default()
def add_version(run: Run, model_id: str, name: str) -> int:
    """Makes the run's logged model a version of `name`, once, and calls it the challenger."""
    client = store.client(create=True)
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
    _link(run, model_id)
    return int(found[0].version)


def _link(run: Run, model_id: str) -> None:
    """Has the logged model's page in MLflow's UI show its versions, its scores and their data."""
    client, stored = store.client(), run.fetch()
    own = (version for version in versions_of() if version.source == f"models:/{model_id}")
    listed = [{"name": version.name, "version": int(version.version)} for version in own]
    client.set_logged_model_tags(model_id, {"mlflow.modelVersions": json.dumps(listed)})
    datasets = {given.dataset.name: given.dataset for given in run.datasets}
    dev = "best/dev/" if "best/epoch" in stored.data.metrics else "dev/"
    kept = (dev, "test/") if datasets else ("",)
    points = []
    for key in (key for key in stored.data.metrics if key.startswith(kept)):
        last = max(client.get_metric_history(run.id, key), key=lambda p: (p.step, p.timestamp))
        use = key.removeprefix("best/").rpartition("/")[0]
        data = datasets.get(use) or datasets.get(use.partition("/")[0])
        source = {"dataset_name": data.name, "dataset_digest": data.digest} if data else {}
        points.append(Metric(key, last.value, last.timestamp, last.step, model_id, **source))
    if stored.info.lifecycle_stage == "active" and not client.get_logged_model(model_id).metrics:
        client.log_batch(run.id, metrics=points, synchronous=True)


def run_of(version: ModelVersion) -> str | None:
    """The id of a version's run. One made in MLflow's UI names only its logged model."""
    if version.run_id or not str(version.source).startswith("models:/m-"):
        return version.run_id
    return (
        store.client().get_logged_model(str(version.source).removeprefix("models:/")).source_run_id
    )


def list_models() -> list[dict[str, Any]]:
    """Every version of every registered model."""
    versions = versions_of() if store.exists() else []
    aliases = {name: aliases_of(name) for name in {version.name for version in versions}}
    if [name for name in aliases if finish_move(name)]:
        versions = versions_of()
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


def standing_of(name: str, number: int) -> dict[str, Any] | None:
    """A version's aliases and decisions, and its model's champion. None if it was deleted."""
    if not (found := [version for version in versions_of(name) if int(version.version) == number]):
        return None
    aliases = aliases_of(name)
    own = sorted(alias for alias, holder in aliases.items() if holder == number)
    return {"aliases": own, "champion": aliases.get(CHAMPION), "decisions": decisions_on(found[0])}


def decisions_on(version: ModelVersion) -> list[dict[str, Any]]:
    """The version's promotion decisions, oldest first."""
    tags = sorted(version.tags.items())
    return [json.loads(value) for key, value in tags if key.startswith(_DECISION)]


def record_decision(version: ModelVersion, decision: dict[str, Any]) -> None:
    _write_decision(version.name, version.version, _next_key(version), decision)


def _next_key(version: ModelVersion) -> str:
    return f"{_DECISION}{len(decisions_on(version)) + 1:04}"


def _write_decision(name: str, number: int | str, key: str, decision: dict[str, Any]) -> None:
    for tag in ((_OUTCOME, decision["outcome"]), (key, json.dumps(decision))):
        store.client().set_model_version_tag(name, str(number), *tag)


def describe_version(version: ModelVersion, card: str) -> None:
    """Puts the card in the description, under whatever a user has typed there.

    A description is short, so the whole card is on the run. That copy tells the next call which
    lines are not the user's.
    """
    run = Run(run_id) if (run_id := run_of(version)) else None
    file, earlier = f"model-card-v{version.version}.md", card
    if run and run.is_stored and file in run.list_files():
        with run.fetching(file) as path:
            earlier = path.read_text(encoding="utf-8")
    typed = _added_lines(earlier, str(version.description or ""))
    text = f"{typed}\n\n{card}" if typed else card
    if len(text) > _DESCRIPTION_CHARACTERS:
        text = max(typed, text[:_DESCRIPTION_CHARACTERS].rpartition("\n")[0], key=len)
    store.client().update_model_version(version.name, version.version, text)
    if run and run.is_stored:
        run.log_text(file, card)


def _added_lines(card: str, description: str) -> str:
    if card.startswith(description):
        return ""
    lines = description.splitlines()
    changes = SequenceMatcher(None, card.splitlines(), lines, autojunk=False).get_opcodes()
    added = ("\n".join(lines[start:end]) for kind, _, _, start, end in changes if kind != "equal")
    return "\n\n".join(filter(None, (text.strip("\n") for text in added)))


def former_champions(name: str) -> list[int]:
    """The versions that a rollback can return to, the next one last."""
    former = json.loads(store.client().get_registered_model(name).tags.get(_FORMER, "[]"))
    existing = {int(version.version) for version in versions_of(name)}
    former = [number for number in former if number in existing]
    # The alias may have been moved back in MLflow's UI.
    while former and former[-1] == aliases_of(name).get(CHAMPION):
        former.pop()
    return former


def move_champion(
    name: str, number: int, former: list[int], decisions: dict[int, dict[str, Any]]
) -> None:
    """Moves the alias, and records `decisions` on their versions.

    The move is written down first, and takes effect with the alias. After a kill it has therefore
    not happened at all, or `finish_move` completes it.
    """
    records = [
        (version, _next_key(find_version(f"models:/{name}/{version}")), decision)
        for version, decision in decisions.items()
    ]
    move = {"champion": number, "former": former, "records": records}
    store.client().set_registered_model_tag(name, _MOVE, json.dumps(move))
    store.client().set_registered_model_alias(name, CHAMPION, str(number))
    finish_move(name)


def finish_move(name: str) -> bool:
    """Writes the records of a move whose alias was set. Says whether there was one."""
    client = store.client()
    model = client.get_registered_model(name)
    move = json.loads(model.tags.get(_MOVE, "null"))
    if not move or str(move["champion"]) != str(model.aliases.get(CHAMPION)):
        return False
    client.set_registered_model_tag(name, _FORMER, json.dumps(move["former"]))
    existing = {int(version.version) for version in versions_of(name)}
    for number, key, decision in move["records"]:
        if number in existing:
            _write_decision(name, number, key, decision)
    client.delete_registered_model_tag(name, _MOVE)
    return True
