"""Several studies side by side."""

from collections.abc import Iterator, Sequence
from typing import Any

from fsqa.errors import InputError
from fsqa.results import Results
from fsqa.study.metadata import FINGERPRINT, StudyMetadata
from fsqa.study.ranking import as_loss
from fsqa.study.results import open_study, searches_of, study_results
from fsqa.study.space import identity
from fsqa.study.storage import Storage
from fsqa.tracking.runs import Run
from fsqa.tracking.scores import compare_kept


def compare_studies(*names: str | Sequence[str], storage: str | None = None) -> dict[str, Any]:
    """The `settings` that differ and the `best` values, each as a list in the studies' order.

    `progress` has each study's best value so far against the trials and the seconds spent.
    `paired` sets each later study against the first, on the examples that both scored.
    """
    listed = [name for given in names for name in ([given] if isinstance(given, str) else given)]
    if len(set(listed)) < 2:
        raise InputError("give at least two studies to compare")
    opened = [open_study(name, storage) for name in listed]
    results = [study_results(*study) for study in opened]
    settings = [_settings(*study) for study in opened]
    searches = dict.fromkeys(search for one in results for search in one["best"])
    keys = sorted({key for one in settings for key in one})
    values = {key: [one.get(key) for one in settings] for key in keys}
    return Results(
        studies=listed,
        objectives=[one["objective"] for one in results],
        settings={key: each for key, each in values.items() if len({*map(identity, each)}) > 1},
        best={search: [one["best"].get(search) for one in results] for search in searches},
        progress={one["study"]: list(_progress(one)) for one in results},
        paired=[
            {"study": other["study"], "search": search} | found
            for other in results[1:]
            for search, runs in _models(results[0], other)
            for found in compare_kept(*map(Run, runs))
        ],
    )


def _settings(metadata: StudyMetadata, storage: Storage) -> dict[str, Any]:
    """What the study file said, and what the study has fingerprinted."""
    found: dict[str, Any] = {"trials": metadata.budget}
    for search, study in searches_of(metadata, storage).items():
        for key, value in study.user_attrs.get(FINGERPRINT, {}).items():
            found[f"{key}, {search}" if key.endswith(" data") else key] = value
    if (run := metadata.run) and "study.json" in run.list_files():
        written = run.read_json("study.json")
        found |= {f"params.{name}": value for name, value in written.get("params", {}).items()}
        own = ("configurations", "patience", "timeout", "warm_start", "function", "compose")
        found |= {key: written[key] for key in own if key in written}
    return found


def _progress(results: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A point wherever a search's best value improved, and one at its end."""
    direction = results["objective"]["direction"]
    for search in results["best"]:
        trials = [
            t for t in results["trials"] if t["domain"] == search and t["seconds"] is not None
        ]
        best, seconds = None, 0.0
        for count, trial in enumerate(trials, 1):
            seconds += trial["seconds"]
            counts = trial["state"] == "COMPLETE" and trial["feasible"]
            gains = counts and (best is None or as_loss(trial["value"] - best, direction) < 0)
            best = trial["value"] if gains else best
            if gains or count == len(trials):
                yield {"search": search, "trials": count, "seconds": seconds, "best": best}


def _models(first: dict[str, Any], other: dict[str, Any]) -> Iterator[tuple[str, list[str]]]:
    """The two studies' models, or else the winners of each search that they share."""
    if all(one["model"] and one["scores"] for one in (first, other)):
        yield "", [one["model"]["run_id"] for one in (first, other)]
        return
    for search, winner in first["best"].items():
        for name, rival in other["best"].items():
            if name == search or 1 in (len(first["best"]), len(other["best"])):
                label = name if len(other["best"]) > 1 else search
                yield label, [winner["run_id"], rival["run_id"]]
