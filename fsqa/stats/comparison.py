"""Two models' per-example results, side by side with intervals."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fsqa.stats.bootstrap import Estimate, Floats, Scores, difference, weighted_mean

# An evaluation's rows: one per example.
Rows = Sequence[Mapping[str, Any]]

ALL = "all"


def groups_of(rows: Rows) -> dict[str, list[int]]:
    """The rows of each domain, or of each task."""
    groups: dict[str, list[int]] = {}
    for at, row in enumerate(rows):
        groups.setdefault(row["task"] if "task" in row else row["domain"], []).append(at)
    return groups


def example_values(rows: Rows, measure: str = "f1") -> Floats:
    """A question's `measure`, whether a class is right, or a regression's prediction."""

    def value(row: Mapping[str, Any]) -> float:
        if "task" not in row:
            return row[measure]
        return row["prediction"] if _regresses(row) else row["prediction"] == row["label"]

    return np.array([value(row) for row in rows], float)


def scores_of(rows: Rows, values: Sequence[Floats], indices: Sequence[int]) -> Scores:
    """On the examples `indices` of one domain or task, from each model's `example_values`."""
    part = [rows[at] for at in indices]
    labels = [row["label"] for row in part] if _regresses(part[0]) else None
    passages = [row.get("passage") or row["key"] for row in part]
    return Scores(np.array(values)[:, indices], passages, labels)


def _regresses(row: Mapping[str, Any]) -> bool:
    return "task" in row and row["score"] is None


def compare(old: Rows, new: Rows) -> list[dict[str, Any]]:
    """A row for each domain or task, and last the whole. Both are on the same examples."""
    groups, both = groups_of(new), [example_values(old), example_values(new)]
    parts = [scores_of(new, both, indices) for indices in groups.values()]
    gains = [difference(part, seed) for seed, part in enumerate(parts)]
    table = [_row(name, [p], gain) for name, p, gain in zip(groups, parts, gains, strict=True)]
    if len(parts) == 1:
        return [*table, table[0] | {"part": ALL}]
    if "task" in new[0]:
        return [*table, _row(ALL, parts, weighted_mean(gains, [1] * len(gains)))]
    whole = scores_of(new, both, range(len(new)))
    return [*table, _row(ALL, [whole], difference(whole))]


def _row(name: str, parts: Sequence[Scores], gain: Estimate) -> dict[str, Any]:
    old, new = np.mean([part.plain() for part in parts], 0)
    return {
        "part": name,
        "examples": sum(int(part.sizes.sum()) for part in parts),
        "passages": sum(len(part.sizes) for part in parts),
        "old": float(old),
        "new": float(new),
        "gain": judged(gain),
    }


def judged(gain: Estimate) -> dict[str, Any]:
    """The gain, its interval, and what they come to in words."""
    found = gain.described()
    if found["low"] is None:
        return found | {"verdict": "too few passages to tell"}
    if found["low"] > 1e-9:
        return found | {"verdict": "better"}
    if found["high"] < -1e-9:
        return found | {"verdict": "worse"}
    return found | {"verdict": "within noise" if found["low"] < found["high"] else "no change"}


def paired(old: Rows, new: Rows) -> tuple[Rows, Rows]:
    """The rows of the examples that both have, in one order."""
    by_key = {row["key"]: row for row in old}
    if [row["key"] for row in old] == [row["key"] for row in new]:
        return old, new
    shared = [row for row in new if row["key"] in by_key]
    return [by_key[row["key"]] for row in shared], shared
