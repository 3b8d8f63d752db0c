"""How each labelling tool lays out a record."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fsqa.data.columns import listed, unquoted
from fsqa.data.labels import is_span

Fields = dict[str, Any]
Row = Mapping[str, Any]

_STUDIO_COLUMNS = (
    "annotation_id",
    "annotator",
    "agreement",
    "created_at",
    "updated_at",
    "lead_time",
)
_STUDIO_VALUES = ("choices", "rating", "number", "taxonomy")
_VERDICTS = ("accept", "reject", "ignore")


class Typed(str):
    """Text that was typed in, and so is no class."""


@dataclass(frozen=True)
class Annotation:
    values: Fields
    # False if it was cancelled, rejected or never submitted.
    counts: bool = True


@dataclass(frozen=True)
class Task:
    data: Fields
    annotations: list[Annotation]
    # What the other rows of the same task have, where each annotation is a row.
    identity: Any = None
    # The record less what does not count, for dotted paths.
    kept: Row | None = None


@dataclass(frozen=True)
class Layout:
    name: str
    read: Callable[[Row], Task]
    # Whether a rejection is a vote against the same task's other rows.
    rejections_vote: bool = False


def find_layout(rows: Sequence[Row]) -> Layout | None:
    """From a file's first rows. None if no tool wrote it."""
    names = {str(name) for row in rows for name in row}

    def nests(name: str) -> bool:
        return any(isinstance(row.get(name), dict) for row in rows)

    if nests("data") and names & {"annotations", "completions"}:
        return Layout("Label Studio", _studio)
    if {"annotation_id", "annotator"} <= names and names & {"lead_time", "created_at"}:
        return Layout("Label Studio", _studio_flat)
    if nests("fields") and names & {"responses", "suggestions"}:
        return Layout("Argilla", _argilla)
    if any(name.endswith((".responses.users", ".responses.status")) for name in names) or any(
        _are_responses(value) for row in rows for value in row.values()
    ):
        return Layout("Argilla", _argilla_flat)
    is_hashed = names & {"_input_hash", "_task_hash"}
    is_alike = "text" in names and "question" not in names and names & {"label", "accept", "spans"}
    if (is_hashed or is_alike) and all(row.get("answer") in _VERDICTS for row in rows):
        return Layout("Prodigy", _prodigy, rejections_vote=True)
    has_lists = any(isinstance(row.get("label"), list) for row in rows)
    if "label" in names and ("Comments" in names or ("data" in names and has_lists)):
        return Layout("doccano", _doccano)
    return None


def doccano_answers(row: Row) -> Any:
    """The spans of a record with no column of answers. No field marks every doccano export."""
    found = (row.get(name) for name in ("label", "labels", "entities") if "text" in row)
    return next((v for v in found if isinstance(v, list) and v and all(map(is_span, v))), None)


def _doccano(row: Row) -> Task:
    data = {"text": row["data"]} if isinstance(row.get("data"), str) else {}
    data |= {name: value for name, value in row.items() if name not in ("data", "label")}
    label = row.get("label")
    if isinstance(label, str) and all(parts := label.split("#")):
        label = parts
    if "question" in row and not row.keys() & {"answer", "answers"}:
        return Task(data, [Annotation({"answer": unquoted(label)})])
    return Task(data | {"label": label}, [])


def _studio(row: Row) -> Task:
    name = "annotations" if "annotations" in row else "completions"
    given, annotations = row.get(name) or [], []
    for one in given:
        values: Fields = {}
        for result in one.get("result") or ():
            if value := result.get("value"):  # A relation has none.
                values.setdefault(str(result.get("from_name")), []).extend(_studio_items(value))
        annotations.append(Annotation(values, not (one.get("was_cancelled") or one.get("skipped"))))
    kept = [one for one, read in zip(given, annotations, strict=True) if read.counts]
    return Task({"id": row.get("id")} | row["data"], annotations, kept={**row, name: kept})


def _studio_items(value: Any) -> list[Any]:
    if not isinstance(value, dict) or is_span(value):
        return [value]
    kind = next((name for name in _STUDIO_VALUES if name in value), None)
    if not kind:
        return [*map(Typed, listed(value.get("text")))]
    return [" > ".join(item) if isinstance(item, list) else item for item in listed(value[kind])]


def _studio_flat(row: Row) -> Task:
    """JSON-MIN and CSV do not say which columns the tool was given."""
    values = {}
    for name, cell in row.items():
        if name not in _STUDIO_COLUMNS:
            items = listed(unquoted(cell))
            is_result = items and all(isinstance(item, dict) for item in items)
            values[name] = [i for item in items for i in _studio_items(item)] if is_result else cell
    return Task({}, [Annotation(values)], identity=str(row.get("id")))


def _argilla(row: Row) -> Task:
    if isinstance(responses := row.get("responses") or {}, dict):
        given = [(name, one, one) for name, each in responses.items() for one in each or ()]
    else:  # Version 1 has them by person.
        given = [(n, value, one) for one in responses for n, value in one["values"].items()]
    data = {"id": row.get("id")} | (row.get("metadata") or {}) | row["fields"]
    return Task(data, [_response(n, value["value"], one.get("status")) for n, value, one in given])


def _argilla_flat(row: Row) -> Task:
    data, annotations = {}, []
    for name, cell in row.items():
        if name.endswith(".responses"):
            values, states = (
                listed(unquoted(row.get(n)) or None) for n in (name, f"{name}.status")
            )
            found = zip(values, states or [None] * len(values), strict=True)
            annotations += [_response(name.removesuffix(".responses"), *pair) for pair in found]
        elif _are_responses(cell):
            annotations += [_response(name, one["value"], one.get("status")) for one in cell]
        elif ".responses." not in name and "suggestion" not in name:
            data[name] = cell
    return Task(data, annotations)


def _are_responses(cell: Any) -> bool:
    first = cell[0] if isinstance(cell, list) and cell else None
    return (
        isinstance(first, dict) and "value" in first and bool(first.keys() & {"user_id", "status"})
    )


def _response(question: str, value: Any, status: str | None) -> Annotation:
    return Annotation({question: value}, status in (None, "submitted"))


def _prodigy(row: Row) -> Task:
    meta, verdict = unquoted(row.get("meta")), row["answer"]
    own = ("answer", "accept", "tokens", "options", "meta")
    values = {k: v for k, v in row.items() if k not in own and not k.startswith("_")}
    values |= {"label": unquoted(row["accept"])} if "accept" in row else {}
    if "spans" in row:
        spans = (
            s
            for s in listed(unquoted(row["spans"]) or None)
            if s.get("answer", "accept") == "accept"
        )
        values["spans"] = [{k: v for k, v in span.items() if k != "answer"} for span in spans]
    data = dict(meta) if isinstance(meta, dict) else {}
    # A task may take the verdict itself as its label.
    data |= (
        {} if "question" in data | values else {"answer": None if verdict == "ignore" else verdict}
    )
    identity = [row.get("_task_hash"), row.get("label")]
    return Task(data, [Annotation(values, verdict == "accept")], identity)
