"""Two models' per-example results, side by side with intervals."""

from collections.abc import Mapping, Sequence
from statistics import fmean, variance
from typing import Any

import numpy as np

from fsqa.stats.bootstrap import Estimate, Floats, Scores, difference, weighted_mean
from fsqa.stats.selection import Selection
from fsqa.stats.wording import total_name

# An evaluation's rows: one per example.
Rows = Sequence[Mapping[str, Any]]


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
    return Scores(np.array(values)[:, indices], passages, labels, 1 if "task" in part[0] else 100)


def _parts(rows: Rows) -> list[Sequence[int]]:
    """A multitask model's score is the mean over its tasks, and a reader's over its questions."""
    return [*groups_of(rows).values()] if "task" in rows[0] else [range(len(rows))]


def whole_score(rows: Rows) -> float:
    values = [example_values(rows)]
    return fmean(scores_of(rows, values, indices).plain()[0] for indices in _parts(rows))


def _regresses(row: Mapping[str, Any]) -> bool:
    return "task" in row and row["score"] is None


def compare(old: Rows, new: Rows) -> list[dict[str, Any]]:
    """A row for each domain or task, and last the whole. Both are on the same examples."""
    groups, both = groups_of(new), [example_values(old), example_values(new)]
    parts = [scores_of(new, both, indices) for indices in groups.values()]
    gains = [difference(part, seed) for seed, part in enumerate(parts)]
    table = [_row(name, [p], gain) for name, p, gain in zip(groups, parts, gains, strict=True)]
    if len(parts) == 1:
        table.append(table[0] | {"part": total_name(groups)})
    elif "task" in new[0]:
        table.append(_row(total_name(groups), parts, weighted_mean(gains, [1] * len(gains))))
    else:
        whole = scores_of(new, both, range(len(new)))
        table.append(_row(total_name(groups), [whole], difference(whole)))
    for row, indices in zip(table, [*groups.values(), range(len(new))], strict=True):
        if all(both[0][at] == both[1][at] for at in indices):
            row["gain"] = row["gain"] | {"verdict": "no change"}
    if any(row.get("unanswerable") for row in new):
        # Rows that were stored without the mark are of the same questions.
        marked = [{**theirs, **ours} for ours, theirs in zip(old, new, strict=True)]
        table[-1]["abstention"] = {"old": abstention(marked), "new": abstention(new)}
    return table


def abstention(rows: Rows) -> dict[str, float]:
    """F1 on the questions that have an answer and on the others, and the percentage answered."""
    found = {}
    for name, kind in (("answerable_f1", False), ("unanswerable_f1", True)):
        if scores := [row["f1"] for row in rows if row["unanswerable"] == kind]:
            found[name] = fmean(scores)
    return found | {"answered": 100 * fmean(bool(row["answer"]) for row in rows)}


def over_silence(rows: Rows) -> dict[str, Any] | None:
    """The gain over never answering, where some questions are unanswerable."""
    if not any(row.get("unanswerable") for row in rows):
        return None
    silent = [{**row, "answer": "", "f1": 100.0 * row["unanswerable"]} for row in rows]
    return compare(silent, rows)[-1]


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
    return shifted(gain.described(), 0)


def shifted(gain: Mapping[str, Any], amount: float) -> dict[str, Any]:
    """A gain and its interval, moved by `amount` and judged afresh."""
    found: dict[str, Any] = {
        k: None if gain[k] is None else gain[k] + amount for k in ("value", "low", "high")
    }
    if found["low"] is None:
        return found | {"verdict": "too few passages to tell"}
    if found["low"] > 1e-9:
        return found | {"verdict": "better"}
    if found["high"] < -1e-9:
        return found | {"verdict": "worse"}
    return found | {"verdict": "within noise" if found["low"] < found["high"] else "no change"}


def leads_by_an_error(gain: Mapping[str, Any], side: int = 1) -> bool:
    """Whether a gain is a standard error above 0, or with a `side` of -1 below it."""
    # A 90% interval reaches about 1.65 standard errors.
    return gain["high"] is not None and side * gain["value"] > (gain["high"] - gain["value"]) / 1.65


def paired(old: Rows, new: Rows) -> tuple[Rows, Rows]:
    """The rows of the examples that both have, in one order."""
    by_key = {row["key"]: row for row in old}
    if [row["key"] for row in old] == [row["key"] for row in new]:
        return old, new
    shared = [row for row in new if row["key"] in by_key]
    return [by_key[row["key"]] for row in shared], shared


def corrected_gains(baseline: Rows, epochs: Sequence[Rows]) -> dict[str, Any]:
    """The gain of the best of one run's epochs, corrected for selection bias. "" is the whole."""
    values = [example_values(rows) for rows in (baseline, *epochs)]
    selection = Selection([scores_of(baseline, values, indices) for indices in _parts(baseline)])
    return (
        {"": judged(selection.best([[range(1, len(values))]]).gain)} if selection.possible else {}
    )


def gain_over_seeds(old: Sequence[float], new: Sequence[float]) -> dict[str, Any]:
    """The difference of the means, with Welch's 90% interval.

    A side with one seed is taken to vary as the other does. With one each there is no interval.
    """
    from scipy.stats import t

    value, several = fmean(new) - fmean(old), [side for side in (old, new) if len(side) > 1]
    if not several:
        return {"value": value, "low": None, "high": None}
    spreads = [variance(side if len(side) > 1 else several[0]) / len(side) for side in (old, new)]
    freedom: float = len(several[0]) - 1
    if len(several) == 2 and any(spreads):
        parts = zip(spreads, several, strict=True)
        freedom = sum(spreads) ** 2 / sum(spread**2 / (len(side) - 1) for spread, side in parts)
    margin = float(t.ppf(0.95, freedom)) * sum(spreads) ** 0.5
    return {"value": value, "low": value - margin, "high": value + margin}
