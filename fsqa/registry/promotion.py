"""Registering a model, and making it the champion only where held-out data shows it better."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from filelock import FileLock

from fsqa import folders
from fsqa.data.examples import digest
from fsqa.data.tables import Data, stored
from fsqa.errors import InputError
from fsqa.params import FileOptions, Hardware
from fsqa.registry.foreign import compare_objectives, is_foreign, logged_model_of
from fsqa.registry.model_card import write_card
from fsqa.registry.versions import (
    CHALLENGER,
    CHAMPION,
    add_version,
    aliases_of,
    finish_move,
    former_champions,
    move_champion,
    record_decision,
)
from fsqa.tracking import store
from fsqa.tracking.runs import Run
from fsqa.tracking.weights import MODEL_ID, find_version, has_model, is_foreign_version


def register_model(run_id: str, name: str) -> dict[str, Any]:
    """Registers a run's model as the `challenger` of `name`.

    That is a trainer's weights with their base, or any model that the run logged with MLflow.
    """
    store.require_writable()
    if is_foreign(run := Run(run_id)):
        model_id = logged_model_of(run)
    else:
        if not has_model(run):
            # Imported here because they need torch, which other models do without.
            from fsqa.registry.logged_models import log_model
            from fsqa.serving.evaluate import open_model

            log_model(run, open_model(run_id, device="cpu"))
        model_id = run.tags[MODEL_ID]
    write_card(name, version := add_version(run, model_id, name))
    return {"run_id": run_id, "name": name, "version": version}


def promote_model(
    name: str,
    version: int | None = None,
    data: Data | None = None,
    *,
    force: bool = False,
    reason: str | None = None,
    split: str | None = None,
    encoding: str | None = None,
    columns: str | None = None,
    no_answer: str | None = None,
    device: str | None = None,
    precision: str | None = None,
) -> dict[str, Any]:
    """Makes a version, by default the challenger, the champion if it is clearly better.

    `data` holds held-out examples, by default its run's test set, and is read as `evaluate` reads
    it. Another library's model is judged by its study's objective. A refusal is a result, with
    `promoted` false. `force` needs a `reason`.
    """
    if force != bool(reason and reason.strip()):
        raise InputError("--force and --reason go together: a forced promotion has to say why")
    with _lock(name):
        aliases, data = aliases_of(name), stored(data)
        uri = f"models:/{name}@{CHALLENGER}" if version is None else f"models:/{name}/{version}"
        candidate, champion = find_version(uri), aliases.get(CHAMPION)
        number = int(candidate.version)
        about = {"name": name, "version": number}
        if number == champion:
            write_card(name, number)  # A kill may have come between the move and the card.
            return about | _decision("unchanged") | {"promoted": True}
        hardware = Hardware.parse({"device": device, "precision": precision})
        files = FileOptions.parse(
            {"encoding": encoding, "columns": columns, "no_answer": no_answer}
        )
        holder = find_version(f"models:/{name}/{champion}") if champion else None
        if holder and is_foreign_version(holder) != is_foreign_version(candidate):
            raise InputError(f"{uri} is another kind of model than the champion; use another name")
        if is_foreign_version(candidate):
            if data:
                raise InputError(f"--data: {uri} is not fsqa's own, so is judged by its objective")
            found, loads = compare_objectives(candidate, holder), True
        else:
            from fsqa.registry.held_out import HeldOut, examine  # It needs torch.

            splits = [split] if split else ["test", "dev"]
            held_out = HeldOut(str(data) if data else None, splits, files)
            found, loads = examine(candidate, champion, held_out, hardware, force=force)
        outcome = "forced" if force and loads else "refused"
        decision = _decision(outcome if found["objections"] else "promoted", reason) | found
        if promoted := decision["outcome"] != "refused":
            former = former_champions(name) + ([champion] if champion else [])
            move_champion(name, number, former, {number: decision})
        else:
            record_decision(candidate, decision)
        write_card(name, number)
    return about | decision | {"promoted": promoted}


def rollback_model(name: str) -> dict[str, Any]:
    """Gives the alias `champion` back to the version that had it before."""
    with _lock(name):
        champion = aliases_of(name).get(CHAMPION)
        if not champion or not (former := former_champions(name)):
            raise InputError(f"the model {name!r} has no earlier champion to roll back to")
        decisions = {champion: _decision("rolled back"), former[-1]: _decision("restored")}
        move_champion(name, former[-1], former[:-1], decisions)
        for number in decisions:
            write_card(name, number)
    return {"name": name, "version": former[-1], "previous": champion}


@contextmanager
def _lock(name: str) -> Iterator[None]:
    aliases_of(name)  # An unknown name leaves nothing behind.
    store.require_writable()
    with FileLock(folders.state() / "locks" / digest(["promote", name])):
        finish_move(name)
        yield


def _decision(outcome: str, reason: str | None = None) -> dict[str, Any]:
    time = datetime.now(UTC).isoformat(timespec="seconds")
    return {"outcome": outcome, "time": time, "reason": reason, "objections": [], "table": []}
