"""The report's charts, as Plotly's JSON."""

import html
from collections.abc import Mapping
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from fsqa.stats.wording import with_overall
from fsqa.study.ranking import ranked, runs_of, winner_of

Chart = dict[str, Any]

_WINNER, _OTHER, _PRUNED = "#1f6feb", "#8c959f", "#d0a215"
_FEWEST_FOR_IMPORTANCE = 6


def _text(value: object) -> str:
    """A label, escaped, since Plotly reads tags and `%{...}` in them."""
    return html.escape(str(value), quote=False).replace("%", "&#37;")


def _chart(title: str, traces: list[Any], x: Mapping[str, Any], y: Mapping[str, Any]) -> Chart:
    axes = {
        f"{name}axis": {"automargin": True, "zeroline": False, **axis}
        | {"title": {"text": _text(axis.get("title", ""))}}
        for name, axis in (("x", x), ("y", y))
    }
    layout = {"showlegend": False, "margin": {"t": 10, "r": 10, "l": 50, "b": 40}, "height": 250}
    return {"title": title, "data": traces, "layout": layout | axes}


def _whole_numbers(title: str, largest: float) -> dict[str, Any]:
    return {"title": title, "tick0": 0, "dtick": int(largest // 10) + 1}


def _label(trial: FrozenTrial) -> str:
    settings = (f"{name}={value}" for name, value in trial.user_attrs["config"].items())
    return "<br>".join(map(_text, [f"trial {trial.number}", *settings]))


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
    chart["layout"] |= {"showlegend": True, "height": 100 + 40 * len(winners)}
    return chart


def learning_curves(searches: Mapping[str, optuna.Study], objective: str) -> list[Chart]:
    """One chart for each domain or task, with a line for each trial."""
    charts = []
    for study in searches.values():
        if winner := winner_of(study):
            logged = runs_of(winner)[0].fetch().data.metrics
            parts = [key for key in logged if key.startswith("dev/") and key.count("/") > 1]
            main = [key for key in parts if key.endswith(("/accuracy", "/pearson"))]
            for metric in sorted(main or [key for key in parts if key.endswith("/f1")]) or [
                objective
            ]:
                charts.append(_curves(study, winner, metric))
    return charts


def _curves(study: optuna.Study, winner: FrozenTrial, metric: str) -> Chart:
    traces, last = [], 0
    for trial in sorted(study.trials, key=lambda trial: trial.number == winner.number):
        for run in runs_of(trial)[:1]:
            history, wins = run.history(metric), trial.number == winner.number
            last = max([last, *history])
            colour = _WINNER if wins else _PRUNED if trial.state == TrialState.PRUNED else _OTHER
            peak = max(history, key=history.__getitem__, default=None)
            traces.append(
                {"x": list(history), "y": list(history.values()), "text": _label(trial), "name": ""}
                | {"mode": "lines+markers", "line": {"color": colour, "width": 3 if wins else 1}}
                | {"marker": {"size": [12 if wins and step == peak else 4 for step in history]}}
            )
    name, _, measure = metric.removeprefix("dev/").rpartition("/")
    return _chart(name or metric, traces, _whole_numbers("epoch", last), {"title": measure})


def search(study: optuna.Study, metric: str) -> list[Chart]:
    """The history, the score against each parameter, and the parameters' importances."""
    if not (best := list(ranked(study))):
        return []
    trials = sorted(best, key=lambda trial: trial.number)

    def points(shown: list[FrozenTrial], xs: list[Any]) -> dict[str, Any]:
        colours = [_WINNER if trial.number == best[0].number else _OTHER for trial in shown]
        return {"x": xs, "y": [trial.value for trial in shown], "mode": "markers", "name": ""} | {
            "text": [*map(_label, shown)],
            "marker": {"color": colours, "size": 9},
        }

    numbers = [trial.number for trial in trials]
    leaders = [next(t.value for t in best if t.number <= number) for number in numbers]
    line = {"x": numbers, "y": leaders, "mode": "lines", "hoverinfo": "skip"}
    history = [
        line | {"line": {"shape": "hv", "color": _WINNER, "width": 1}},
        points(trials, numbers),
    ]
    y = {"title": metric}
    charts = [_chart("History", history, _whole_numbers("trial", numbers[-1]), y)]
    for name in dict.fromkeys(name for trial in trials for name in trial.user_attrs["config"]):
        having = [trial for trial in trials if name in trial.user_attrs["config"]]
        xs = [trial.user_attrs["config"][name] for trial in having]
        ranges = [trial.distributions.get(name) for trial in having]
        x: dict[str, Any] = {"type": "category", "categoryorder": "category ascending"}
        if any(hasattr(r, "low") for r in ranges):
            x = {"type": "log" if any(getattr(r, "log", False) for r in ranges) else "linear"}
            x["exponentformat"] = "e"
        else:
            xs = [*map(_text, xs)]
        if len(set(xs)) > 1:
            charts.append(_chart(name, [points(having, xs)], x | {"title": name}, y))
    return charts + _importances(study, trials)


def _importances(study: optuna.Study, trials: list[FrozenTrial]) -> list[Chart]:
    searched = {name for trial in trials for name in trial.params}
    values = {trial.value for trial in trials}
    if len(trials) < _FEWEST_FOR_IMPORTANCE or len(searched) < 2 or len(values) < 2:
        return []
    shares = optuna.importance.get_param_importances(study)
    bars: dict[str, Any] = {"type": "bar", "orientation": "h", "marker": {"color": _WINNER}}
    bars |= {"x": [*map(float, shares.values())], "y": [*map(_text, shares)]}
    return [_chart("Importance (PED-ANOVA)", [bars], {"title": "share"}, {"autorange": "reversed"})]
