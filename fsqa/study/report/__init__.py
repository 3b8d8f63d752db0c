"""A study as one HTML page that needs nothing else."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

import fsqa
from fsqa.data.files import replacing
from fsqa.errors import InputError
from fsqa.stats import tables, wording
from fsqa.study.metadata import StudyMetadata
from fsqa.study.report import charts, examples
from fsqa.study.results import open_study, searches_of, study_results
from fsqa.study.storage import Storage, quiet_optuna
from fsqa.tracking import store
from fsqa.tracking.scores import REPORT


def report_study(
    name: str, output: str | Path | None = None, storage: str | None = None
) -> dict[str, Any]:
    """Writes `output`, by default NAME-report.html, and logs the page on the study's run."""
    metadata, found = open_study(name, storage)
    with replacing(path := Path(output or f"{name}-report.html"), _is_report) as draft:
        draft.write_text(page := report_page(metadata, found), encoding="utf-8")
    if (run := metadata.run) and store.is_writable():
        run.log_text(REPORT, page)
    return {"study": name, "run_id": metadata.run_id, "output": str(path)}


@quiet_optuna()
def report_page(metadata: StudyMetadata, storage: Storage) -> str:
    results, searches = study_results(metadata, storage), searches_of(metadata, storage)
    if not any(trial["state"] == "COMPLETE" for trial in results["trials"]):
        raise InputError(f"the study {metadata.name!r} has no complete trial yet")
    scored = examples.scored_examples(metadata, results) if metadata.trains else {}
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    curves = charts.epoch_curves if metadata.trains else charts.step_curves
    overview = charts.bases(results), charts.thresholds(scored), charts.label_counts(results)
    return templates.get_template("report.html").render(
        results=results,
        trains=metadata.trains,
        wording=wording,
        tables=tables,
        version=fsqa.__version__,
        now=datetime.now(UTC),
        plotly=get_plotlyjs(),
        gains=charts.gains(results),
        overview=[*filter(None, overview), *charts.pareto_fronts(results)],
        curves=curves(searches, results),
        searches={name: charts.search(study, name, results) for name, study in searches.items()},
        augmentation=examples.augmentation(results["trials"]) if metadata.trains else {},
        mistakes=examples.mistakes(scored),
    )


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b": study report</title>" in file.read(4096)
