"""What labelling tools export, as plain records with `answers` or a `label`.

A tool's own predictions are never read.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from copy import copy
from typing import Any

from fsqa.data.columns import Record, Void, at, key, listed, unquoted
from fsqa.data.labels import is_span
from fsqa.data.nested import values_at

Fields = dict[str, Any]

_REJECTED = Void("rows that their tool marked as rejected, ignored or cancelled")
_DISPUTED = Void("rows whose annotations are tied between labels")
_STUDIO_COLUMNS = (
    "annotation_id",
    "annotator",
    "agreement",
    "created_at",
    "updated_at",
    "lead_time",
)
_STUDIO_VALUES = ("choices", "rating", "number", "taxonomy")


def plain_records(
    file: object, records: Iterable[Record], wanted: Collection[str], answer: str = ""
) -> Iterator[Record]:
    """Each record with the `wanted` paths in it. Rows that annotate one task become one record."""
    paths = [name for name in wanted if "." in name]
    tasks: dict[str, tuple[str, Any, list[Fields]]] = {}
    for place, record in records:
        try:
            task = _task(record)
        except (AttributeError, KeyError, TypeError) as error:
            cause = f"looks like a labelling tool's export, but is not in its layout ({error!r})"
            raise at(file, place, cause) from None
        named = values_at(record, paths, answer)
        if not (task or named):
            yield place, record
            continue
        plain: Any = copy(record)
        if not task:
            plain.update(named)
            yield place, plain
            continue
        identity, fields, annotations = task
        plain.clear()
        plain.update(fields | named)
        name = place if identity is None else repr([identity, fields])
        tasks.setdefault(name, (place, plain, []))[2].extend(annotations)
    known = {*map(key, wanted), "id"}
    for place, plain, annotations in tasks.values():
        plain.update(_merged(plain, annotations, known))
        yield place, plain


def _task(record: Mapping[str, Any]) -> tuple[Any, Fields, list[Fields]] | None:
    """What tells its rows from other tasks', its data, and each annotation's values by name.

    None if no tool wrote it. An annotation that does not count is `{"": _REJECTED}`.
    """
    names = record.keys()
    if isinstance(record.get("data"), dict) and names & {"annotations", "completions"}:
        given = record.get("annotations") or record.get("completions") or ()
        return None, _with_id(record, record["data"]), [*map(_studio_annotation, given)]
    if "annotation_id" in names and "annotator" in names:
        cells = {k: v for k, v in record.items() if k not in _STUDIO_COLUMNS}
        data = {k: v for k, v in cells.items() if _is_data(k)}
        values = {k: unquoted(v) for k, v in cells.items() if k not in data and v not in ("", None)}
        blank = dict.fromkeys(k for k in cells if k not in data)
        cancelled = record["annotation_id"] not in ("", None) and not values
        return record.get("id"), data, [blank | ({"": _REJECTED} if cancelled else values)]
    if isinstance(record.get("fields"), dict) and names & {"responses", "suggestions"}:
        data = {**(record.get("metadata") or {}), **record["fields"]}
        return None, _with_id(record, data), _argilla_responses(record.get("responses") or {})
    if flat := [name for name in names if str(name).endswith(".responses")]:
        data = {k: v for k, v in record.items() if not any(w in k for w in (".responses", ".sugg"))}
        return None, data, [one for name in flat for one in _flat_responses(record, name)]
    if record.get("answer") in ("accept", "reject", "ignore") and (
        names & {"_input_hash", "_task_hash"}
        or ("text" in names and names & {"label", "accept", "spans"})
    ):
        return _prodigy_task(record)
    if "text" in names or isinstance(record.get("data"), str):  # doccano
        for name in names & {"label", "labels", "entities"}:
            if isinstance(value := record[name], list) and (
                "Comments" in names or (value and all(map(is_span, value)))
            ):
                data = {k: v for k, v in record.items() if k not in (name, "data")}
                return None, {"text": record.get("data")} | data, [{name: value}]
    return None


def _with_id(record: Mapping[str, Any], data: Mapping[str, Any]) -> Fields:
    return {"id": record.get("id")} | dict(data)


def _is_data(name: str) -> bool:
    """Label Studio's flat exports do not say which columns it was given, so this goes by name."""
    words = ("text", "question", "query", "context", "passage", "paragraph", "document", "sentence")
    is_text = any(word in key(name) for word in words) and "answer" not in key(name)
    return is_text or key(name) in ("id", "domain", "premise", "hypothesis")


def _studio_annotation(annotation: Mapping[str, Any]) -> Fields:
    if annotation.get("was_cancelled") or annotation.get("skipped"):
        return {"": _REJECTED}
    values: Fields = {}
    for result in annotation.get("result") or ():
        if value := result.get("value"):  # A relation has none.
            kind = next((name for name in _STUDIO_VALUES if name in value), "text")
            found = [value] if is_span(value) else listed(value.get(kind))
            values.setdefault(result.get("from_name", "label"), []).extend(found)
    return values


def _argilla_responses(responses: Any) -> list[Fields]:
    if isinstance(responses, dict):
        given = [(name, one, one) for name, each in responses.items() for one in each]
    else:  # Version 1 has them by person.
        given = [(n, value, one) for one in responses for n, value in one["values"].items()]
    return [_response(name, value["value"], one.get("status")) for name, value, one in given]


def _flat_responses(record: Mapping[str, Any], name: str) -> list[Fields]:
    values, states = (listed(unquoted(record.get(n)) or None) for n in (name, f"{name}.status"))
    question = name.removesuffix(".responses")
    found = zip(values, states or [None] * len(values), strict=False)
    return [_response(question, value, status) for value, status in found]


def _response(question: str, value: Any, status: str | None) -> Fields:
    return {question: value} if status in (None, "submitted") else {"": _REJECTED}


def _prodigy_task(record: Mapping[str, Any]) -> tuple[Any, Fields, list[Fields]]:
    own = ("answer", "label", "accept", "spans", "user_input", "tokens", "options", "meta")
    data = {k: v for k, v in record.items() if k not in own and not k.startswith("_")}
    values = {name: record[name] for name in ("label", "spans", "user_input") if name in record}
    values |= {"label": record["accept"]} if "accept" in record else {}
    verdict = record["answer"]
    annotation = values if verdict == "accept" else dict.fromkeys(values) | {"": _REJECTED}
    # A task may take the verdict itself as its label.
    annotation[" answer"] = None if verdict == "ignore" else verdict
    return record.get("_task_hash"), dict(record.get("meta") or {}) | data, [annotation]


def _merged(data: Fields, annotations: list[Fields], known: Collection[str]) -> Fields:
    """All the annotations' answers, and for each other name the value that most of them gave."""
    void = _REJECTED if any("" in annotation for annotation in annotations) else None
    given: dict[str, list[Any]] = {}
    for name, value in (item for annotation in annotations for item in annotation.items()):
        given.setdefault(name, []).extend([] if value in (None, []) else [value])
    given.pop("", None)
    verdicts = given.pop(" answer", None)
    spans = [
        s for values in given.values() for value in values for s in listed(value) if is_span(s)
    ]
    named = {n: v for n, v in given.items() if not (v and any(map(is_span, listed(v[0]))))}
    merged = {name: _commonest(values) if values else void for name, values in named.items()}
    # Where a span's label says that it is the answer, other spans are something else.
    spans = [span for span in spans if _is_marked_as_answer(span)] or spans
    unknown = [name for name in named if key(name) not in known or "answer" in key(name)]
    typed = [n for n in named if "answer" in key(n) or n in ("user_input", "label")]
    texts = [
        t for n in typed if n != "label" or "Comments" in data for v in named[n] for t in listed(v)
    ]
    if spans or texts or not any("answer" in key(name) for name in data):
        merged["answers"] = spans or texts or void
    if "label" not in map(key, merged) and ("label" not in data or len(unknown) == 1):
        merged["label"] = merged[unknown[0]] if len(unknown) == 1 else void
    if verdicts is not None:
        merged["answer"] = _commonest(verdicts) if verdicts else void
    return {name: value for name, value in merged.items() if value is not None or name not in data}


def _is_marked_as_answer(span: Any) -> bool:
    tags = listed(span.get("labels", span.get("label"))) if isinstance(span, dict) else span[2:]
    return any(key(str(tag)) == "answer" for tag in tags)


def _commonest(values: list[Any]) -> Any:
    values = [v["choices"] if isinstance(v, dict) and "choices" in v else v for v in values]
    values = [v[0] if isinstance(v, list) and len(v) == 1 else v for v in values]
    (first, most), *others = Counter(map(repr, values)).most_common(2)
    if others and others[0][1] == most:
        return _DISPUTED
    return next(value for value in values if repr(value) == first)
