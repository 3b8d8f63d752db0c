"""The report's charts, as Plotly's JSON."""

import html
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from fsqa.answering.calibration import Calibration
from fsqa.stats import thresholds as by_confidence
from fsqa.stats.wording import screen_words, with_overall
from fsqa.study.ranking import best_first, runs_of, winner_of
from fsqa.study.report.examples import Scored
from fsqa.study.sampling import scratch_study

Chart = dict[str, Any]

_WINNER, _OTHER, _PRUNED = "#1f6feb", "#8c959f", "#d0a215"
_FEWEST_FOR_IMPORTANCE = 6
_MOST_CURVES = 60


def _text(value: object) -> str:
    """A label, escaped, since Plotly reads tags and `%{...}` in them."""
    return html.escape(str(value), quote=False).replace("%", "&#37;")


def _chart(title: str, traces: list[Any], x: Mapping[str, Any], y: Mapping[str, Any]) -> Chart:
    axes = {
        f"{name}axis": {"automargin": True, "zeroline": False, "fixedrange": True, **axis}
        | {"title": {"text": _text(axis.get("title", ""))}}
        for name, axis in (("x", x), ("y", y))
    }
    layout = {"showlegend": False, "margin": {"t": 10, "r": 10, "l": 50, "b": 40}, "height": 250}
    # With no dragging, a finger on a chart scrolls the page.
    layout |= {"dragmode": False, "legend": {"orientation": "h", "y": 1, "yanchor": "bottom"}}
    return {"title": title, "data": traces, "layout": layout | axes}


def _whole_numbers(title: str, largest: float) -> dict[str, Any]:
    return {"title": title, "tick0": 0, "dtick": int(largest // 10) + 1}


def _label(number: int, config: Mapping[str, Any]) -> str:
    settings = (f"{name}={value}" for name, value in config.items())
    return "<br>".join(map(_text, [f"trial {number}", *settings]))


def gains(results: Mapping[str, Any]) -> Chart | None:
    """Each winner's corrected gain with its interval, beside the gain that dev showed."""
    winners = [
        (n, b) for n, b in with_overall(results) if b["gain"] and b["gain"]["low"] is not None
    ]
    if not winners:
        return None
    common = {"y": [_text(name) for name, _ in winners], "mode": "markers"}
    margins = [best["gain"]["high"] - best["gain"]["value"] for _, best in winners]
    traces = [
        common
        | {"name": "corrected", "x": [best["gain"]["value"] for _, best in winners]}
        | {"error_x": {"array": margins}, "marker": {"color": _WINNER, "size": 10}},
        common
        | {"name": "as measured on dev", "x": [b["value"] - b["base"] for _, b in winners]}
        | {"marker": {"color": _OTHER, "size": 10, "symbol": "diamond-open"}},
    ]
    x = {
        "title": f"gain in {results['objective']['metric']}",
        "zeroline": True,
        "rangemode": "tozero",
    }
    chart = _chart("", traces, x, {"type": "category", "autorange": "reversed"})
    chart["layout"] |= {"showlegend": True, "height": 130 + 40 * len(winners)}
    return chart


def bases(results: Mapping[str, Any]) -> Chart | None:
    """A base that was dropped early stands by how it did beside the chosen one."""
    chosen = next((base for base in results["screen"] if base["outcome"] == "chosen"), None)
    if not chosen or len(results["screen"]) < 2:
        return None
    traces = [
        {"x": [base["latency_ms"]], "y": [chosen["score"] + base["over_chosen"]], "mode": "markers"}
        | {"name": _text(f"{base['model'].rpartition('/')[2]} ({base['outcome']})")}
        | {"marker": {"size": 12, "symbol": at, "color": _WINNER if base is chosen else _OTHER}}
        for at, base in enumerate(results["screen"])
    ]
    unit, measure = screen_words(results)
    x = {"title": f"milliseconds per {unit}", "rangemode": "tozero"}
    return _with_legend(_chart("The bases, untrained", traces, x, {"title": measure}))


def thresholds(scored: Scored) -> Chart | None:
    traces = []
    for use, pairs in scored.items():
        rows = [row for _, row in pairs if "expected_f1" in row]
        # A trial's rows have no confidence, since its calibration is fitted on them.
        domains = {row["domain"] for row in rows}
        fitted = {d: Calibration.fitted([r for r in rows if r["domain"] == d]) for d in domains}
        rows = [{"confidence": fitted[row["domain"]].of_row(row), **row} for row in rows]
        if table := by_confidence.thresholds(rows):
            labels = [f"--min-confidence {point['min_confidence']}" for point in table]
            traces.append(
                {"x": [p["answered"] for p in table], "y": [p["f1"] for p in table], "name": use}
                | {"text": labels, "line": {"color": _WINNER if use == "test" else _OTHER}}
            )
    x, title = {"title": "percent answered", "range": [0, 103]}, "Answering only when sure"
    return _with_legend(_chart(title, traces, x, {"title": "F1 of those"})) if traces else None


def label_counts(results: Mapping[str, Any]) -> Chart | None:
    """The best score at each `train_size`."""
    traces = []
    for search in results["best"]:
        sized = (t for t in _complete(results, search) if t["params"].get("train_size"))
        best = dict(sorted((t["params"]["train_size"], t["value"]) for t in sized))
        if len(best) > 1:
            traces.append({"x": list(best), "y": list(best.values()), "name": _text(search)})
    x = {"title": "training questions", "rangemode": "tozero"}
    y = {"title": results["objective"]["metric"]}
    return _with_legend(_chart("Would more labels help?", traces, x, y)) if traces else None


def pareto_fronts(results: Mapping[str, Any]) -> Iterator[Chart]:
    """The first objective against each of the others."""
    first, *others = (objective["metric"] for objective in results["objectives"])
    for search in results["best"]:
        for at, other in enumerate(others, 1):
            trials, traces = sorted(_complete(results, search), key=lambda t: t["values"][at]), []
            for name, colour in (
                ("outside a constraint", _PRUNED),
                ("beaten", _OTHER),
                ("Pareto set", _WINNER),
            ):
                if own := [trial for trial in trials if _kind(trial) == name]:
                    traces.append(
                        {"x": [t["values"][at] for t in own], "y": [t["value"] for t in own]}
                        | {"name": name, "text": [_label(t["number"], t["params"]) for t in own]}
                        | {"mode": "markers", "marker": {"color": colour, "size": 9}}
                    )
            title = "The Pareto front" + (f": {search}" if len(results["best"]) > 1 else "")
            yield _with_legend(_chart(title, traces, {"title": other}, {"title": first}))


def _kind(trial: Mapping[str, Any]) -> str:
    if trial["pareto"]:
        return "Pareto set"
    return "beaten" if trial["feasible"] else "outside a constraint"


def _complete(results: Mapping[str, Any], search: str) -> list[dict[str, Any]]:
    own = (trial for trial in results["trials"] if trial["domain"] == search)
    return [trial for trial in own if trial["state"] == "COMPLETE" and not trial["deleted"]]


def _with_legend(chart: Chart) -> Chart:
    chart["layout"] |= {"showlegend": True, "height": 320}
    return chart


def step_curves(searches: Mapping[str, optuna.Study], results: Mapping[str, Any]) -> list[Chart]:
    """Of the steps that a project or a function reported, if it reported several."""
    charts = []
    for study in searches.values():
        if (winner := winner_of(study)) and len(winner.intermediate_values) > 1:
            lines = [(trial, trial.intermediate_values) for trial in _drawn(study, winner)]
            charts.append(_curves(lines, results["objective"]["metric"], "step"))
    return charts


def epoch_curves(searches: Mapping[str, optuna.Study], results: Mapping[str, Any]) -> list[Chart]:
    """One chart for each domain or task, with a line for each trial."""
    charts = []
    for study in searches.values():
        if winner := winner_of(study):
            logged = runs_of(winner)[0].fetch().data.metrics
            parts = [key for key in logged if key.startswith("dev/") and key.count("/") > 1]
            main = [key for key in parts if key.endswith(("/accuracy", "/pearson"))]
            main = main or [key for key in parts if key.endswith("/f1")]
            runs = [(trial, run) for trial in _drawn(study, winner) for run in runs_of(trial)[:1]]
            for metric in sorted(main) or [results["objective"]["metric"]]:
                charts.append(
                    _curves([(t, run.history(metric)) for t, run in runs], metric, "epoch")
                )
    return charts


def _drawn(study: optuna.Study, winner: FrozenTrial) -> list[FrozenTrial]:
    """An even sample of the trials, with the winner last."""
    others = [t for t in study.get_trials(deepcopy=False) if t.number != winner.number]
    return [*others[:: len(others) // _MOST_CURVES + 1], winner]


def _curves(lines: list[tuple[FrozenTrial, dict[int, float]]], metric: str, unit: str) -> Chart:
    traces = []
    for trial, history in lines:
        wins, steps = trial is lines[-1][0], sorted(history)
        colour = _WINNER if wins else _PRUNED if trial.state == TrialState.PRUNED else _OTHER
        counted = next((step for step in steps if wins and history[step] == trial.value), None)
        traces.append(
            {"x": steps, "y": [history[step] for step in steps], "name": ""}
            | {"text": _label(trial.number, trial.user_attrs["config"]), "mode": "lines+markers"}
            | {"line": {"color": colour, "width": 3 if wins else 1}}
            | {"marker": {"size": [12 if step == counted else 4 for step in steps]}}
        )
    last = max((step for _, history in lines for step in history), default=0)
    name, _, measure = metric.removeprefix("dev/").rpartition("/")
    return _chart(name or metric, traces, _whole_numbers(unit, last), {"title": measure})


def search(study: optuna.Study, name: str, results: Mapping[str, Any]) -> list[Chart]:
    """The history, the score against each parameter, and the parameters' importances."""
    trials = [trial for trial in _complete(results, name) if trial["feasible"]]
    if len(trials) < 2:
        return []
    objective, winner = results["objective"], results["best"][name]["number"]

    def points(shown: list[dict[str, Any]], xs: list[Any]) -> dict[str, Any]:
        colours = [_WINNER if trial["number"] == winner else _OTHER for trial in shown]
        return {
            "x": xs,
            "y": [trial["value"] for trial in shown],
            "mode": "markers",
            "name": "",
        } | {
            "text": [_label(trial["number"], trial["params"]) for trial in shown],
            "marker": {"color": colours, "size": 9 if len(shown) < 200 else 4},
        }

    numbers, y = [trial["number"] for trial in trials], {"title": objective["metric"]}
    better = max if objective["direction"] == "maximize" else min
    leaders = list(accumulate((trial["value"] for trial in trials), better))
    line = {"x": numbers, "y": leaders, "mode": "lines", "hoverinfo": "skip"}
    history = [
        line | {"line": {"shape": "hv", "color": _WINNER, "width": 1}},
        points(trials, numbers),
    ]
    charts = [_chart("History", history, _whole_numbers("trial", numbers[-1]), y)]
    ranges = {k: v for t in study.get_trials(deepcopy=False) for k, v in t.distributions.items()}
    for key in dict.fromkeys(key for trial in trials for key in trial["params"]):
        having = [trial for trial in trials if key in trial["params"]]
        xs = [trial["params"][key] for trial in having]
        x: dict[str, Any] = {"type": "category", "categoryorder": "category ascending"}
        if hasattr(found := ranges.get(key), "low"):
            x = {"type": "log" if getattr(found, "log", False) else "linear", "exponentformat": "e"}
        if len({*map(_text, xs)}) > 1:
            xs = [*map(_text, xs)] if x["type"] == "category" else xs
            charts.append(_chart(key, [points(having, xs)], x | {"title": key}, y))
    return charts + _importances(study)


def _importances(study: optuna.Study) -> list[Chart]:
    """Over the trials of the search as it is now."""
    complete = sorted(best_first(study), key=lambda trial: trial.number)
    latest = {name: d for trial in complete for name, d in trial.distributions.items()}
    trials = [t for t in complete if all(latest[k] == d for k, d in t.distributions.items())]
    searched = {name for trial in trials for name in trial.params}
    values = {trial.value for trial in trials}
    if len(trials) < _FEWEST_FOR_IMPORTANCE or len(searched) < 2 or len(values) < 2:
        return []
    shares = optuna.importance.get_param_importances(scratch_study(trials, study.directions))
    bars: dict[str, Any] = {"type": "bar", "orientation": "h", "marker": {"color": _WINNER}}
    bars |= {"x": [*map(float, shares.values())], "y": [*map(_text, shares)]}
    return [_chart("Importance (PED-ANOVA)", [bars], {"title": "share"}, {"autorange": "reversed"})]
