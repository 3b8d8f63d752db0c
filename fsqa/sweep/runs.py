"""A study's MLflow runs. Each fills a slot, by which it is found again after a kill."""

from collections.abc import Mapping

from fsqa.sweep.record import Record
from fsqa.tracking.runs import CAUSE, PARENT, STUDY, Place, Run, find_runs

_SLOT = "fsqa.slot"


def place_in_study(
    record: Record, slot: str, name: str, parent: str | None, tags: Mapping[str, str] | None = None
) -> Place:
    own = {STUDY: record.name, _SLOT: f"{record.key}-{slot}"} | ({PARENT: parent} if parent else {})
    return Place(record.name, name, own | dict(tags or {}))


def runs_at(place: Place) -> list[Run]:
    return find_runs(place.experiment, {_SLOT: place.tags[_SLOT]})


def finished_run(place: Place) -> Run | None:
    """Ends any attempt that a dead process left running. The caller holds the slot's lock."""
    finished = None
    for run in runs_at(place):
        if run.status == "RUNNING":
            run.set_tags({CAUSE: "its process died"})
            run.set_status("KILLED")
        elif run.status == "FINISHED":
            finished = run
    return finished
