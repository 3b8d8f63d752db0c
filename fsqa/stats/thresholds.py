"""What a threshold on confidence buys: the score of what is answered, against how much is."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

from fsqa.stats.comparison import Rows


def thresholds(rows: Rows) -> list[dict[str, float]]:
    """For each `min_confidence` in tenths, the percentage `answered`, and those answers' figures.

    These are their mean `confidence`, and a reader's `f1` or a classifier's `accuracy`.
    """
    rated, table = [row for row in rows if row.get("confidence") is not None], []
    for tenths in range(10):
        if kept := [row for row in rated if row["confidence"] >= tenths / 10]:
            name = "f1" if "f1" in kept[0] else "accuracy"
            share = {"min_confidence": tenths / 10, "answered": 100 * len(kept) / len(rated)}
            sure = fmean(row["confidence"] for row in kept)
            table.append(share | {name: fmean(map(_score, kept)), "confidence": sure})
    return table


def _score(row: Mapping[str, Any]) -> float:
    return row["f1"] if "f1" in row else float(row["prediction"] == row["label"])
