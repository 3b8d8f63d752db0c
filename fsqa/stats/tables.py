"""Results as tables of text, for the terminal, the report and the model card."""

from collections.abc import Mapping, Sequence
from statistics import stdev
from typing import Any

from fsqa.stats.wording import digits_for, screen_words, with_interval, with_overall

Table = tuple[list[str], list[list[str]]]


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


def dev_table(rows: Sequence[Mapping[str, Any]], old: str, new: str = "model") -> Table:
    """A comparison with no interval or verdict, which on dev examples would mislead."""
    unit = " F1" if digits_for(*(row["new"] for row in rows)) == 2 else ""
    headers, cells = comparison_table(rows, old + unit, new + unit)
    return [*headers[:4], "gain"], [[*row[:4], row[4].partition(" ")[0]] for row in cells]


def abstention_table(rows: Sequence[Mapping[str, Any]], old: str, new: str) -> Table | None:
    """From a comparison's rows. None if every question has an answer."""
    if not (found := rows and rows[-1].get("abstention")):
        return None
    titles = {
        "answerable_f1": "F1, answerable questions",
        "unanswerable_f1": "F1, unanswerable questions",
        "answered": "percent answered",
    }
    return ["", old, new], [
        [titles[name], *(f"{found[side][name]:.2f}" for side in ("old", "new"))]
        for name in found["new"]
    ]


def winners_table(results: Mapping[str, Any]) -> Table:
    """The winners that have corrected scores."""
    winners = [
        (name, best) for name, best in with_overall(results) if best["corrected"] is not None
    ]
    digits = digits_for(*(best["value"] for _, best in winners))
    estimates = ["corrected (90% interval)", "gain (90% interval)", "verdict"]
    return ["", results.get("baseline", "base"), "winner", *estimates], [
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


def screen_table(results: Mapping[str, Any]) -> Table:
    """A base that was dropped early is shown only by how it did beside the chosen one."""
    screen = results["screen"]
    most = max(base["examples"] for base in screen)
    digits = digits_for(*(b["score"] for b in screen))
    unit, measure = screen_words(results)
    return ["base", f"{unit}s", measure, "against the chosen", f"ms per {unit}", "MB", "outcome"], [
        [
            base["model"],
            str(base["examples"]),
            f"{base['score']:.{digits}f}" if base["examples"] == most else "",
            f"{base['over_chosen']:+.{digits}f}",
            f"{base['latency_ms']:.0f}",
            f"{base['size_mb']:.0f}",
            base["outcome"],
        ]
        for base in screen
    ]


def leaders_table(results: Mapping[str, Any]) -> Table:
    return ["search", "trial", results["objective"]["metric"], "parameters"], [
        [name, str(best["number"]), _figure(best["value"]), _settings(best["params"])]
        for name, best in results["best"].items()
    ]


def trials_table(results: Mapping[str, Any]) -> Table:
    metrics = [
        *(objective["metric"] for objective in results["objectives"]),
        *results["constraints"],
    ]
    first, *others = dict.fromkeys(metrics)

    def row(trial: Mapping[str, Any]) -> list[str]:
        state = trial["state"] + ("" if trial["feasible"] else ", outside a constraint")
        seeds = trial["seed_values"] or ()
        value = _figure(trial["value"]) + (f" ± {stdev(seeds):.2g}" if len(seeds) > 1 else "")
        measured = (_figure(trial["measured"].get(metric)) for metric in others)
        return [
            trial["domain"],
            str(trial["number"]),
            state,
            value,
            *measured,
            _settings(trial["params"]),
            trial["run_id"] or "",
            trial["cause"] or "",
        ]

    return ["search", "trial", "state", first, *others, "parameters", "run", "cause"], [
        *map(row, results["trials"])
    ]


def pareto_table(results: Mapping[str, Any]) -> Table:
    front = sorted(
        (t for t in results["trials"] if t["pareto"]), key=lambda t: (t["domain"], t["values"])
    )
    return ["search", "trial", *(one["metric"] for one in results["objectives"]), "parameters"], [
        [t["domain"], str(t["number"]), *map(_figure, t["values"]), _settings(t["params"])]
        for t in front
    ]


def test_scores(results: Mapping[str, Any]) -> list[list[str]]:
    return [[k, _figure(v)] for k, v in sorted(results["scores"].items()) if k.startswith("test/")]


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:.4g}"


def _settings(params: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in params.items())
