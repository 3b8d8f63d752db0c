"""A study as one HTML page that needs nothing else."""

from pathlib import Path
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

import fsqa
from fsqa.data.files import replacing
from fsqa.errors import InputError
from fsqa.stats import wording
from fsqa.study.metadata import dev_examples
from fsqa.study.report import charts, examples
from fsqa.study.results import open_study, searches_of, study_results
from fsqa.tracking import store
from fsqa.tracking.runs import Run

_PAGE = "report.html"


def report_study(
    name: str, output: str | Path | None = None, storage: str | None = None
) -> dict[str, Any]:
    """Writes `output`, by default NAME-report.html, and logs the page on the study's run."""
    metadata, found = open_study(name, storage)
    path = Path(output or f"{name}-report.html")
    results, searches = study_results(metadata, found), searches_of(metadata, found)
    if not any(trial["state"] == "COMPLETE" for trial in results["trials"]):
        raise InputError(f"the study {name!r} has no complete trial yet")
    winners = {search: Run(best["run_id"]) for search, best in results["best"].items()}
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    with replacing(path, _is_report) as draft:
        page = templates.get_template(_PAGE).render(
            results=results,
            wording=wording,
            version=fsqa.__version__,
            plotly=get_plotlyjs(),
            gains=charts.gains(results),
            curves=charts.learning_curves(searches, metadata.metric),
            searches={
                key: charts.search(study, metadata.metric) for key, study in searches.items()
            },
            augmentation=examples.augmentation(results["trials"]),
            changes=examples.changes(
                (run, dev_examples(metadata, s)) for s, run in winners.items()
            ),
        )
        draft.write_text(page, encoding="utf-8")
    if (run := metadata.run) and store.is_writable():
        run.log_text(_PAGE, page)
    return {"study": name, "run_id": metadata.run_id, "output": str(path)}


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b": study report</title>" in file.read(4096)
