"""The report's examples: answers that training changed, and words that augmentation replaced."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from fsqa.data.examples import Example, Span
from fsqa.data.offsets import find_answer
from fsqa.tracking.runs import Run
from fsqa.tracking.scores import REPLACEMENTS, epoch_scores, kept_scores

_SHOWN = 6
# Characters shown on each side of an answer.
_AROUND = 160


def changes(winners: Iterable[tuple[Run, list[Any]]]) -> dict[str, Any]:
    """Each winner's kept epoch against its epoch 0, on dev."""
    pairs = [
        (example, old, new)
        for run, examples in winners
        if examples and isinstance(examples[0], Example)
        for example, old, new in zip(
            examples, run.read_table(epoch_scores(0)), kept_scores(run, "dev"), strict=True
        )
    ]
    found = {}
    for title, sign in (("improved", 1), ("broken", -1)):
        moved = [pair for pair in pairs if sign * (pair[2]["f1"] - pair[1]["f1"]) > 0]
        moved.sort(key=lambda pair: sign * (pair[1]["f1"] - pair[2]["f1"]))
        shown = _in_turn(moved, [pair[0].domain for pair in moved])
        found[title] = {
            "count": len(moved),
            "of": len(pairs),
            "shown": [_change(*p) for p in shown],
        }
    return found if pairs else {}


def _in_turn(items: Sequence[Any], groups: Sequence[Any]) -> list[Any]:
    """The first of each group, then the second, so that no group fills the list."""
    seen: Counter[Any] = Counter()
    turns = []
    for group in groups:
        turns.append(seen[group])
        seen[group] += 1
    return [items[at] for at in sorted(range(len(items)), key=turns.__getitem__)[:_SHOWN]]


def _change(example: Example, old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    spans = {"old": (old["start"], old["end"]), "new": (new["start"], new["end"])}
    right = max(old, new, key=lambda row: row["f1"])
    if example.answers[0] and (
        gold := find_answer(example.answers[0], example.context, right["start"])
    ):
        spans["gold"] = gold[0]
    return {"example": example, "old": old, "new": new, "passage": marked(example.context, spans)}


def marked(text: str, spans: Mapping[str, Span]) -> list[tuple[str, str]]:
    """The text around the spans, in pieces, each with the names of the spans that cover it."""
    spans = {name: span for name, span in spans.items() if span[0] < span[1]}
    edges = sorted({0, len(text), *(edge for span in spans.values() for edge in span)})
    pieces = []
    for start, end in pairwise(edges):
        names = " ".join(name for name, (a, b) in spans.items() if a <= start and end <= b)
        piece = text[start:end]
        if not names and len(piece) > 2 * _AROUND:
            before = piece[:_AROUND] if start or not spans else ""
            piece = f"{before} \u2026 {piece[-_AROUND:] if end < len(text) else ''}"
        pieces.append((piece, names))
    return pieces


def augmentation(trials: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Each setting's best score in each search, and the replacements of its best trial."""
    best: dict[tuple[Any, ...], dict[str, Any]] = {}
    for trial in (
        trial for trial in trials if trial["state"] == "COMPLETE" and not trial["deleted"]
    ):
        params = (run := Run(trial["run_id"])).fetch().data.params
        used = REPLACEMENTS in run.list_files()
        setting = f"{params['augment_count']} by {params['augment_mode']}" if used else "none"
        row = best.setdefault((trial["domain"], setting), {"values": [], "run": used and run})
        row["values"].append(trial["value"])
    changes = {
        (change["id"], change["domain"], change["text"]): change | {"setting": setting}
        for (_, setting), row in best.items()
        if row["run"]
        for change in row["run"].read_table(REPLACEMENTS)
    }
    if not (rows := list(changes.values())):
        return {}
    distinct = list({(row["original"], row["replacement"]): row for row in rows}.values())
    return {
        "settings": [(*key, row["values"]) for key, row in sorted(best.items())],
        "commonest": Counter((r["original"], r["replacement"]) for r in rows).most_common(8),
        "count": len(rows),
        "shown": _in_turn(distinct, [(row["domain"], row["setting"]) for row in distinct]),
    }
