"""Figures with their intervals, as the terminal, the report and the model card show them."""

from collections.abc import Mapping, Sequence
from typing import Any

Table = tuple[list[str], list[list[str]]]


def digits_for(*scores: float) -> int:
    """A reader's scores run to 100, and a task's to 1."""
    return 2 if max(map(abs, scores), default=0) > 1 else 4


def with_interval(estimate: Mapping[str, Any] | None, digits: int, sign: str = "") -> str:
    if not estimate:
        return ""
    value, low, high = (
        None if estimate[name] is None else f"{estimate[name]:{sign}.{digits}f}"
        for name in ("value", "low", "high")
    )
    return f"{value} ({low} to {high})" if low else str(value)


def comparison_table(rows: Sequence[Mapping[str, Any]], old: str, new: str) -> Table:
    digits = digits_for(*(row[side] for row in rows for side in ("old", "new")))
    return ["", "examples", old, new, "gain (90% interval)", "verdict"], [
        [
            row["part"],
            f"{row['examples']:,}",
            f"{row['old']:.{digits}f}",
            f"{row['new']:.{digits}f}",
            with_interval(row["gain"], digits, "+"),
            row["gain"]["verdict"],
        ]
        # A lone domain is the whole.
        for row in (rows[:1] if len(rows) == 2 else rows)
    ]


def dev_table(rows: Sequence[Mapping[str, Any]]) -> Table:
    """With no interval: on the examples that chose the model, one would mislead."""
    unit = " F1" * (digits_for(*(row["new"] for row in rows)) == 2)
    headers, cells = comparison_table(rows, f"base{unit}", f"model{unit}")
    return [*headers[:4], "gain"], [[*row[:4], row[4].partition(" ")[0]] for row in cells]


def winners_table(results: Mapping[str, Any]) -> Table:
    """Of a study that has corrected scores."""
    winners = [
        *results["best"].items(),
        *([("all", results["overall"])] * bool(results["overall"])),
    ]
    winners = [(name, best) for name, best in winners if best["corrected"] is not None]
    digits = digits_for(*(best["value"] for _, best in winners))
    return ["", "base", "winner", "corrected (90% interval)", "gain (90% interval)", "verdict"], [
        [
            name,
            f"{best['base']:.{digits}f}",
            f"{best['value']:.{digits}f}",
            with_interval(best["interval"], digits),
            with_interval(best["gain"], digits, "+"),
            best["gain"]["verdict"],
        ]
        for name, best in winners
    ]


def in_words(best: Mapping[str, Any], metric: str) -> str:
    gain, digits = best["gain"], digits_for(best["value"])
    amount = f"{with_interval(gain, digits, '+')} in {metric}"
    if gain["verdict"] in ("better", "worse"):
        return f"Allowing for luck, the result is {gain['verdict']} than the base, by {amount}."
    if gain["verdict"] == "within noise":
        return f"The gain of {amount} is within noise: it may be no better than the base."
    return f"Against the base: {gain['verdict']}."


def caveats(results: Mapping[str, Any]) -> list[str]:
    """What a study's tables would otherwise leave a reader to guess."""
    winners, said = results["best"], []
    if kept := [r["part"] for r in results["comparisons"]["dev"][:-1] if r["new"] == r["old"]]:
        said.append(f"No trial beat the base on {', '.join(kept)}.")
    bare = [name for name, best in winners.items() if best["corrected"] is None]
    if bare and results["entry_point"] in ("train-expert", "train-smart"):
        said.append(
            f"No corrected score for {', '.join(bare)}: that takes several dev passages, "
            "and F1, EM, accuracy or Pearson r as the objective."
        )
    if results["entry_point"] == "train-smart":
        said.append(
            "The base has random heads, so beating it proves little. `fsqa model promote` "
            "compares the model with always giving the commonest label."
        )
    return said


def evidence_in_words(data: Mapping[str, Any]) -> str:
    said = f"Held-out data: {data['examples']:,} examples from {data['source']}."
    if data["left_out"]:
        said += f" Left out, as a model was trained or chosen on them: {data['left_out']:,} more."
    if data["uses"] > 1:
        return f"{said} This is its use number {data['uses']}; each makes a lucky pass likelier."
    return f"{said} This is its first use."
