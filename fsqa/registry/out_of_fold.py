"""Comparing a cross-validated model that has no test set, on its out-of-fold scores."""

from collections.abc import Sequence
from typing import Any

from fsqa.models import Model
from fsqa.stats.comparison import Rows, compare, shifted
from fsqa.tracking.runs import Run
from fsqa.tracking.scores import CORRECTED_GAINS, OUT_OF_FOLD, kept_scores, read_examples


def has_out_of_fold_scores(run: Run | None) -> bool:
    return bool(run and run.is_stored and OUT_OF_FOLD in run.tags)


def champion_rows(
    candidate: Model, examples: Sequence[Any], champion: Model, champion_run: str | None
) -> tuple[Rows, set[str]]:
    """The champion's scores on the candidate's examples, and the skills that would be dropped.

    An example counts if the champion has its own out-of-fold score for it, or has never seen it.
    """
    stored: Rows = []
    if champion_run and has_out_of_fold_scores(run := Run(champion_run)):
        # A question whose label was corrected since has an out-of-date score.
        same = dict({*map(_labelled, examples)} & {*map(_labelled, read_examples(run, "dev"))})
        stored = [row for row in kept_scores(run, "dev") if row["key"] in same]
    unseen = [example for example in examples if example.key not in champion.seen.all]
    fresh, dropped = champion.defend(candidate, unseen or examples[:1])
    return [*stored, *(fresh if unseen else ())], dropped


def _labelled(example: Any) -> tuple[str, Any]:
    return example.key, getattr(example, "answers", None) or example.label


def corrected_table(
    run: Run, old: Rows, new: Rows, *, against_baseline: bool
) -> list[dict[str, Any]]:
    """`compare`, less the selection bias in the candidate's scores. Empty if that is unknown.

    A champion's out-of-fold scores keep their own bias, which counts against the candidate.
    """
    gains = run.read_json(CORRECTED_GAINS) if CORRECTED_GAINS in run.list_files() else {}
    if "" not in gains:
        return []
    *parts, whole = compare(kept_scores(run, "base/dev"), kept_scores(run, "dev"))
    raw = {row["part"]: row["gain"]["value"] for row in parts} | {"": whole["gain"]["value"]}
    table = compare(old, new)
    for row in table:
        name = row["part"] if row is not table[-1] and row["part"] in gains else ""
        if against_baseline and (name or row is table[-1] or len(table) == 2):
            row["gain"] = gains[name]
        elif row["gain"]["verdict"] != "no change":
            row["gain"] = shifted(row["gain"], min(gains[name]["value"] - raw[name], 0))
        row["new"] = row["old"] + row["gain"]["value"]
    return table
