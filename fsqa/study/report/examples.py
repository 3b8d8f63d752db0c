"""The report's examples: wrong answers, and words that augmentation replaced."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from fsqa.data.examples import Example, Span
from fsqa.study.metadata import StudyMetadata, dev_examples
from fsqa.tracking.runs import Run
from fsqa.tracking.scores import REPLACEMENTS, kept_scores, read_examples, with_examples

# By split: each example, with the model's row for it.
Scored = dict[str, list[tuple[Any, Mapping[str, Any]]]]

_SHOWN = 6
# Characters shown on each side of an answer.
_AROUND = 160
# How many of a split's wrong answers show their passage, and how many are listed.
WITH_PASSAGE, LISTED = 1000, 5000


def scored_examples(metadata: StudyMetadata, results: Mapping[str, Any]) -> Scored:
    """By the study's model, or by its winners while it has none."""
    if results["scores"] and results["ended"]:
        model = Run(results["model"]["run_id"])
        dev = [e for search in results["best"] for e in dev_examples(metadata, search)]
        examples = {"test": read_examples(model, "test"), "dev": read_examples(model, "dev") or dev}
        found = {use: with_examples(own, kept_scores(model, use)) for use, own in examples.items()}
    else:
        found = {"dev": []}
        for search, best in results["best"].items():
            rows = kept_scores(Run(best["run_id"]), "dev")
            found["dev"] += with_examples(dev_examples(metadata, search), rows)
    return {use: pairs for use, pairs in found.items() if pairs}


def mistakes(scored: Scored) -> dict[str, Any]:
    """Each split's wrong answers or labels, worst first."""
    found = {}
    for use, pairs in scored.items():
        wrong = sorted((pair for pair in pairs if _error(pair[1])), key=lambda p: -_error(p[1]))
        shown = [
            _card(*pair, with_passage=at < WITH_PASSAGE) for at, pair in enumerate(wrong[:LISTED])
        ]
        groups = sorted({card["group"] for card in shown})
        found[use] = {"count": len(wrong), "of": len(pairs), "shown": shown, "groups": groups}
    return found


def _error(row: Mapping[str, Any]) -> float:
    if "f1" in row:
        return 100 - row["f1"]
    if row["score"] is None:  # Regression.
        return abs(row["prediction"] - row["label"])
    return row["score"] * (row["prediction"] != row["label"])


def _card(example: Any, row: Mapping[str, Any], *, with_passage: bool) -> dict[str, Any]:
    if not isinstance(example, Example):
        given = f"{row['prediction']:.3g}" if row["score"] is None else str(row["prediction"])
        texts = {"asked": " | ".join(example.texts), "gold": str(example.label), "given": given}
        return {"group": example.task, "f1": None, "passage": []} | texts
    spans = {"given": (row["start"], row["end"])}
    if example.spans:
        spans["gold"] = min(example.spans, key=lambda span: abs(span[0] - row["start"]))
    texts = {"asked": example.question, "gold": " | ".join(example.answers), "given": row["answer"]}
    passage = marked(example.context, spans) if with_passage else []
    return {"group": example.domain, "f1": row["f1"], "passage": passage} | texts


def _in_turn(items: Sequence[Any], groups: Sequence[Any]) -> list[Any]:
    """The first of each group, then the second, so that no group fills the list."""
    seen: Counter[Any] = Counter()
    turns = []
    for group in groups:
        turns.append(seen[group])
        seen[group] += 1
    return [items[at] for at in sorted(range(len(items)), key=turns.__getitem__)[:_SHOWN]]


def marked(text: str, spans: Mapping[str, Span]) -> list[tuple[str, str]]:
    """The text around the spans, in pieces, each with the names of the spans that cover it."""
    spans = {name: span for name, span in spans.items() if span[0] < span[1]}
    edges = sorted({0, len(text), *(edge for span in spans.values() for edge in span)})
    pieces = []
    for start, end in pairwise(edges):
        names = " ".join(name for name, (a, b) in spans.items() if a <= start and end <= b)
        piece = text[start:end]
        if len(piece) > 2 * _AROUND:
            before = piece[:_AROUND] if names or start or not spans else ""
            piece = f"{before} \u2026 {piece[-_AROUND:] if names or end < len(text) else ''}"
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
    shown = _in_turn(distinct, [(row["domain"], row["setting"]) for row in distinct])
    return {
        "settings": [
            (
                *key,
                len(row["values"]),
                "{:.4g} to {:.4g}".format(min(row["values"]), max(row["values"])),
            )
            for key, row in sorted(best.items())
        ],
        "commonest": Counter((r["original"], r["replacement"]) for r in rows).most_common(8),
        "count": len(rows),
        "shown": [(row["domain"], row["setting"], row["text"]) for row in shown],
    }
