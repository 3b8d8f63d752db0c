"""A registered version's model card, in Markdown, from what its run and its decisions hold."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from fsqa.registry.versions import decisions_on, describe_version, run_of
from fsqa.stats.tables import abstention_table, comparison_table, winners_table
from fsqa.stats.wording import evidence_in_words
from fsqa.tracking.runs import ENTRY_POINT, STUDY, Run
from fsqa.tracking.scores import CANDIDATES, results_of_study
from fsqa.tracking.weights import find_version

_DATA = "fsqa.data."
_COUNTS = ("examples", "repaired", "skipped", "left_out", "digest")


def write_card(name: str, number: int) -> None:
    version = find_version(f"models:/{name}/{number}")
    parts = [f"# {_text(name)}, version {number}"]
    decisions = decisions_on(version)
    for decision in reversed(decisions):
        parts += _decision(decision)
    if not decisions:
        parts.append("It has not been considered for promotion.")
    if (run_id := run_of(version)) and Run(run_id).is_stored:
        parts += _origin(Run(run_id))
    parts += ["## Use", f"    fsqa model serve models:/{name}/{number}"]
    describe_version(version, "\n\n".join(parts) + "\n")


def _decision(decision: dict[str, Any]) -> list[str]:
    parts = [f"## {decision['outcome'].capitalize()} on {decision['time'][:10]}"]
    if decision.get("reason"):
        parts.append(f"The reason given: {_text(decision['reason'])}")
    parts += [_text(decision["summary"])] if decision.get("summary") else []
    parts += [f"- {_text(objection)}" for objection in decision.get("objections", ())]
    if decision.get("table"):
        compared = decision["table"], decision["against"], "this"
        tables = comparison_table(*compared), abstention_table(*compared)
        parts += [_table(*table) for table in tables if table]
        parts.append(_text(evidence_in_words(decision["data"])))
    return parts


def _origin(run: Run) -> list[str]:
    tags, summary = run.tags, run.summary()
    facts = {
        "made by": tags.get(ENTRY_POINT),
        "run": run.id,
        "study": tags.get(STUDY),
        "base model": tags.get("fsqa.base.source"),
        "base revision": tags.get("fsqa.base.revision"),
        "fsqa": tags.get("fsqa.version"),
    }
    data = {k.removeprefix(_DATA): json.loads(v) for k, v in tags.items() if k.startswith(_DATA)}
    kept = "best/dev/" if "best/epoch" in summary["metrics"] else "dev/"
    scores = {k: v for k, v in summary["metrics"].items() if k.startswith((kept, "test/"))}
    origin = ["## Origin", "\n".join(f"- {k}: {_text(fact)}" for k, fact in facts.items() if fact)]
    if not data:  # Another library's model.
        figures = ((k, f"{v:.4g}") for k, v in sorted(summary["metrics"].items()))
        tables = (
            _table(["parameter", "value"], summary["params"].items()),
            _table(["metric", "value"], figures),
        )
        return [*origin, *tables]
    return [
        *origin,
        _table(["data", *_COUNTS], ([use, *map(d.get, _COUNTS)] for use, d in data.items())),
        *_sources(run),
        "## Scores",
        "The dev examples chose this model, so its dev scores are too high.",
        _table(["metric", "value"], ((k, f"{v:.4g}") for k, v in sorted(scores.items()))),
        *_corrected(run),
    ]


def _sources(run: Run) -> list[str]:
    """The files that it was trained on, and the trial behind each of a mixture's experts."""
    inputs = (given.dataset for given in run.datasets)
    files = {json.loads(data.source)["uri"] for data in inputs if data.name.startswith("train")}
    parts = [f"Trained on: {_text(', '.join(sorted(files)))}"] if files else []
    experts = []
    for row in run.read_table(CANDIDATES) if CANDIDATES in run.list_files() else ():
        if row["chosen"]:
            expert = Run(row["run_id"]) if row["run_id"] else None
            trial = expert.fetch().info.run_name if expert and expert.is_stored else ""
            experts.append([row["domain"], trial if expert else "the base", row["run_id"] or ""])
    return (
        [*parts, "## Experts", _table(["domain", "expert", "run"], experts)] if experts else parts
    )


def _corrected(run: Run) -> list[str]:
    """The corrected scores, if the run is a study's model or one of its winners."""
    if not (results := results_of_study(run)):
        return []
    if run.id != (results["model"] or {}).get("run_id"):
        best = {name: one for name, one in results["best"].items() if one["run_id"] == run.id}
        results |= {"best": best, "overall": None}
    headers, rows = winners_table(results)
    return ["Corrected for selection bias:", _table(headers, rows)] if rows else []


def _table(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [[*map(_text, headers)], ["---"] * len(headers), *([*map(_text, r)] for r in rows)]
    # MLflow's UI draws cells with no space between them.
    return "\n".join(
        f"| {(' | ' if at == 1 else '&emsp; | ').join(line)} |" for at, line in enumerate(lines)
    )


def _text(value: Any) -> str:
    """Escapes a user's text, which must not become markup."""
    return re.sub(r"[<>&|\[\]*_`\\~#]", lambda m: f"&#{ord(m[0])};", " ".join(str(value).split()))
