"""The promotion gate, which is the one decision that held-out data makes."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock

from fsqa import folders
from fsqa.data.examples import digest
from fsqa.engine.devices import choose_runtime
from fsqa.errors import InputError, describe, is_outage
from fsqa.jobs.baseline import baseline_of
from fsqa.jobs.model_card import write_card
from fsqa.jobs.use import labelled_examples, load_model, split_options
from fsqa.jobs.workbench import Workbench
from fsqa.multitask.model import usual_label_rows
from fsqa.qa.mixture import Mixture
from fsqa.stats.comparison import Rows, compare, over_silence
from fsqa.tracking import registry, store
from fsqa.tracking.load_check import load_failure
from fsqa.tracking.models import has_altered_code, has_model, log_model, register
from fsqa.tracking.registry import CHALLENGER, CHAMPION, Version
from fsqa.tracking.results import read_examples
from fsqa.tracking.runs import Run
from fsqa.tracking.saved import Model

log = logging.getLogger(__name__)

# With fewer, even a clean sweep is too likely by chance.
FEWEST_PASSAGES = 5


def register_model(run_id: str, name: str) -> dict[str, Any]:
    """A new version of `name` under the alias `challenger`, standing alone with its base."""
    store.require_writable()
    if not has_model(run := Run(run_id)):
        log_model(run, load_model(run_id, device="cpu"))
    write_card(name, version := register(run, name))
    return {"run_id": run_id, "name": name, "version": version}


def promote_model(
    name: str,
    version: int | None = None,
    data: str | Path | None = None,
    *,
    force: bool = False,
    reason: str | None = None,
    split: str | None = None,
    **options: str | None,
) -> dict[str, Any]:
    """Makes a version, by default the challenger, the champion if it is really better.

    A refusal is a result, with `promoted` false. `options` are those of `evaluate`.
    """
    if force != bool(reason and reason.strip()):
        raise InputError("--force and --reason go together: a forced promotion has to say why")
    with _lock(name):
        aliases = registry.aliases_of(name)
        uri = f"models:/{name}@{CHALLENGER}" if version is None else f"models:/{name}/{version}"
        candidate, champion = registry.find_version(uri), aliases.get(CHAMPION)
        number = int(candidate.version)
        about = {"name": name, "version": number}
        if number == champion:
            write_card(name, number)  # A kill may have come between the move and the card.
            return about | _decision("unchanged") | {"promoted": True}
        source = str(data) if data else None
        found, loads = _examine(candidate, champion, source, split, options, force=force)
        outcome = "forced" if force and loads else "refused"
        decision = _decision(outcome if found["objections"] else "promoted", reason) | found
        if promoted := decision["outcome"] != "refused":
            former = registry.former_champions(name) + ([champion] if champion else [])
            registry.move_champion(name, number, former, {number: decision})
        else:
            registry.record_decision(candidate, decision)
        write_card(name, number)
    return about | decision | {"promoted": promoted}


def rollback_model(name: str) -> dict[str, Any]:
    """Gives the alias `champion` back to the version that had it before."""
    with _lock(name):
        champion = registry.aliases_of(name).get(CHAMPION)
        if not champion or not (former := registry.former_champions(name)):
            raise InputError(f"the model {name!r} has had no earlier champion")
        decisions = {champion: _decision("rolled back"), former[-1]: _decision("restored")}
        registry.move_champion(name, former[-1], former[:-1], decisions)
        for number in decisions:
            write_card(name, number)
    return {"name": name, "version": former[-1], "previous": champion}


@contextmanager
def _lock(name: str) -> Iterator[None]:
    registry.aliases_of(name)  # An unknown name leaves nothing behind.
    store.require_writable()
    with FileLock(folders.state() / "locks" / digest(["promote", name])):
        registry.finish_move(name)
        yield


def _decision(outcome: str, reason: str | None = None) -> dict[str, Any]:
    time = datetime.now(UTC).isoformat(timespec="seconds")
    return {"outcome": outcome, "time": time, "reason": reason, "objections": [], "table": []}


def _examine(
    version: Version,
    champion: int | None,
    data: str | None,
    split: str | None,
    options: dict[str, str | None],
    *,
    force: bool,
) -> tuple[dict[str, Any], bool]:
    """The evidence with any objections, and whether the candidate loads."""
    hardware, files = split_options(options)
    bench, runtime = Workbench(cache_share=0), choose_runtime(hardware)
    name, uri = version.name, f"models:/{version.name}/{version.version}"
    run_id = registry.run_of(version)
    has_run = run_id and Run(run_id).is_stored
    examples = read_examples(Run(str(run_id)), "test") if has_run and not data else []
    if not (data or examples or force):
        raise InputError(f"{uri} was made with no test data, so give held-out examples with --data")
    try:
        candidate = bench.model(uri, runtime)
    except Exception as error:
        if is_outage(error):
            raise
        return {"objections": [f"It does not load: {describe(error)}"]}, False
    if data:
        examples = labelled_examples(candidate, data, split, files, prefer="test")
    rival = bench.model(f"models:/{name}/{champion}", runtime) if champion else None
    if rival and type(rival) is not type(candidate):
        raise InputError(f"{uri} and the champion are not one kind of model; use another name")

    if has_altered_code(uri):
        return {"objections": ["Its copy of fsqa's code has changed since it was logged."]}, False
    log.info("loading %s in a new process", uri)
    if failure := load_failure(bench.checkpoint(uri).folder, [_probe(candidate)]):
        return {"objections": [f"It does not load in a new process: {failure}"]}, False
    seen = candidate.seen.all | (rival.seen.all if rival else set())
    if not (held_out := [example for example in examples if example.key not in seen]):
        cause = (
            "it or the champion was trained or chosen on them all" if examples else "it has none"
        )
        return {"objections": [f"There are no held-out examples: {cause}."]}, True

    log.info("scoring %d held-out examples", len(held_out))
    rows = candidate.evaluate(held_out).rows
    if rival:
        against, old = f"champion (version {champion})", _champion_rows(candidate, rival, held_out)
    else:
        against, baseline = baseline_of(candidate, held_out, bench)
        old = baseline.rows
    table = compare(old, rows)
    keys = {example.key for example in held_out}
    earlier = (d for v in registry.versions_of(name) for d in registry.decisions_on(v))
    return {
        "against": against,
        "table": table,
        "objections": objections(old, rows, table) + _dropped(candidate, rival, table),
        "data": {
            "source": data or "its run's test split",
            "digest": digest(sorted({example.key for example in examples})),
            # Keys are hashes, so the lowest are a random sample: enough to notice a real overlap.
            "sample": sorted(keys)[:20],
            "examples": len(held_out),
            "left_out": len(examples) - len(held_out),
            "uses": 1
            + sum("data" in d and not keys.isdisjoint(d["data"]["sample"]) for d in earlier),
        },
    }, True


def objections(old: Rows, new: Rows, table: Sequence[dict[str, Any]]) -> list[str]:
    """Why `table`, which compares the rows, does not show a better model."""
    *parts, whole = table
    # A few passages can prove nothing, harm included, so there each question counts on its own.
    alone = compare(old, [{**row, "passage": row["key"]} for row in new])
    found = [
        f"It is clearly worse on {part['part']}."
        for part, by_question in zip(parts, alone, strict=False)
        if (by_question if part["passages"] < FEWEST_PASSAGES else part)["gain"]["verdict"]
        == "worse"
    ]
    if whole["passages"] < FEWEST_PASSAGES:
        return [f"It takes {FEWEST_PASSAGES} passages or texts to show a gain.", *found]
    if (verdict := whole["gain"]["verdict"]) != "better":
        return [f"It is not clearly better overall ({verdict}).", *found]
    if (silence := over_silence(new)) and silence["gain"]["verdict"] != "better":
        found.append(f"It is not clearly better than never answering ({silence['old']:.2f} F1).")
    return found


def _dropped(candidate: Model, rival: Model | None, table: list[dict[str, Any]]) -> list[str]:
    """What only the champion was trained for, and the data could not show the loss of."""

    def skills(model: Model) -> set[str]:
        return set(model.domains if isinstance(model, Mixture) else model.tasks)

    tested = {row["part"] for row in table[:-1]}
    # A lone expert's domain may be only a file's name, unless the data goes by such names too.
    if not rival or (
        isinstance(rival, Mixture) and not (rival.routes or tested & skills(candidate))
    ):
        return []
    lost = sorted(skills(rival) - skills(candidate) - tested)
    return [f"The champion covers {name}, which neither it nor the data has." for name in lost]


def _champion_rows(candidate: Model, champion: Model, examples: list[Any]) -> Rows:
    if isinstance(candidate, Mixture) or isinstance(champion, Mixture):
        return champion.evaluate(examples).rows
    # A task that the champion lacks is set against a constant guess.
    known = [example for example in examples if example.task in champion.tasks]
    guesses = dict(zip(known, champion.predict(known), strict=True)) if known else {}
    usual = zip(examples, usual_label_rows(candidate.heads, examples), strict=True)
    return [row | guesses.get(example, {}) for example, row in usual]


def _probe(model: Model) -> dict[str, str]:
    if isinstance(model, Mixture):
        domain = next(iter(model.routes), "")
        return {"question": "What is it?", "context": "It is a test.", "domain": domain}
    head = model.heads[0]
    return {"task": head.task, "text": "A test."} | {"text_pair": "A test." * (head.texts - 1)}
