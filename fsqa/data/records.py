"""The records of a file in any format, one at a time."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any, TextIO

from fsqa.data import limits
from fsqa.data.arrow import ARROW_STARTS, arrow_records
from fsqa.data.columns import Record, at
from fsqa.data.delimited import delimited_records
from fsqa.data.files import File, file_name, require_size
from fsqa.data.sheets import sheet_records
from fsqa.errors import InputError

# Not a table whose title starts with a bracket, such as "[draft] questions".
_JSON_START = re.compile(r'\s*(\{|\[\s*[\[\]{"])')
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or locked Excel file; save it as xlsx with no password",
    **dict.fromkeys((b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"), "not gzip; unpack it first"),
}
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)")
_VISIBLE = re.compile(r"\S")


def read_records(file: File, wanted: Collection[str]) -> Iterator[Record]:
    """The file's records. A table's header is the row with the most of the `wanted` names."""
    if file.starts_with(*ARROW_STARTS):
        return arrow_records(file)
    if file.starts_with(b"PK\x03\x04"):
        return sheet_records(file, wanted)
    for magic, advice in _OTHER_FORMATS.items():
        if file.starts_with(magic):
            raise InputError(f"{file}: {advice}")
    with file.text() as stream:
        if "\0" in (start := stream.read(4096))[:4]:
            raise UnicodeError
    if _JSON_START.match(start) or re.search(r"\.jsonl?(\.gz)?$", file_name(file.source), re.I):
        return (record for item in _json_values(file) for record in _objects(file, *item))
    if _FASTTEXT_LABEL.match(start.lstrip()):
        return _fasttext_records(file)
    return delimited_records(file, wanted)


def _objects(file: File, place: str, value: Any) -> Iterator[Record]:
    """An object, or those in a list."""
    listed = isinstance(value, list)
    for number, item in enumerate(value if listed else [value]):
        inner = f"{place}[{number}]" if listed else place
        if not isinstance(item, dict):
            raise at(file, inner, f"expected a JSON object, not {item!r:.60}")
        yield inner, item


def as_rows(value: Any) -> Any:
    """The rows of a table in one of pandas' other JSON layouts. Anything else stays as it is."""
    if not isinstance(value, dict) or not value:
        return value
    if isinstance(names := value.get("columns"), list) and isinstance(value.get("data"), list):
        if not all(isinstance(row, list) and len(row) == len(names) for row in value["data"]):
            raise ValueError("each row of `data` needs a value for each of `columns`")
        return [dict(zip(map(str, names), row, strict=True)) for row in value["data"]]
    kinds = set(map(type, value.values()))
    if value.keys() & {"data", "paragraphs", "header"} or kinds not in ({list}, {dict}):
        return value
    if all(name.isdecimal() for name in value):
        return list(value.values())
    columns = [c if isinstance(c, dict) else dict(enumerate(c)) for c in value.values()]
    if any(column.keys() != columns[0].keys() for column in columns):
        raise ValueError("the columns differ in length")
    return [dict(zip(value, (c[row] for c in columns), strict=True)) for row in columns[0]]


def nested(file: File, place: str, name: str, value: Any) -> Iterator[Record]:
    """The objects in a record's field. A lone one stands for a list of one."""
    if place.count("[") + place.count(".") > 2 * limits.NESTING:
        raise InputError(f"{file}: is nested more than {limits.NESTING} deep")
    return _objects(file, f"{place}.{name}".lstrip("."), [] if value is None else value)


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"the key {name!r} is given twice in one object")
    return fields


# Decimals stay as they were written, since 1.10 may be an answer. pandas writes NaN for a blank.
_DECODER = json.JSONDecoder(
    object_pairs_hook=_unique_keys, parse_float=str, parse_constant=lambda _: None, strict=False
)


def _json_values(file: File) -> Iterator[tuple[str, Any]]:
    with file.text() as stream:
        for number, text, alone in _json_texts(file, stream):
            place = "" if alone else f"line {number}"
            try:
                values = list(map(as_rows, _decoded(text)))
            except json.JSONDecodeError as error:
                place = f"line {number + error.lineno - 1}, column {error.colno}"
                raise at(file, place, f"not valid JSON: {error.msg}") from None
            except RecursionError:
                raise at(file, place, f"is nested more than {limits.NESTING} deep") from None
            except ValueError as error:
                raise at(file, place, error) from None
            yield from ((place, value) for value in values)


def _json_texts(file: File, stream: TextIO) -> Iterator[tuple[int, str, bool]]:
    """JSON Lines a line at a time, and other JSON whole: (first line's number, text, is it all)."""
    limit = limits.DOCUMENT_CHARACTERS
    if file.path.stat().st_size > limit:
        _require_short_lines(file, limit)
    lines = ((number, line) for number, line in enumerate(stream, 1) if not line.isspace())
    opening = list(islice(lines, 2))
    if len(opening) == 2 and _is_value(opening[0][1]):
        for number, line in chain(opening, lines):
            yield number, line, False
    else:
        require_size(file, "is one JSON document of", file.path.stat().st_size, limit)
        opening.clear()
        stream.seek(0)
        yield 1, stream.read(), True


def _require_short_lines(file: File, limit: int) -> None:
    """Measures each line in pieces, so that one over the limit is never held."""
    length = 0
    with file.text() as stream:
        for piece in iter(partial(stream.readline, limits.MIB), ""):
            require_size(file, "has a line of", length := length + len(piece), limit)
            if piece.endswith(("\n", "\r")):
                length = 0


def _is_value(line: str) -> bool:
    try:
        json.loads(line, strict=False)
    except ValueError, RecursionError:
        return False
    return True


def _decoded(text: str) -> Iterator[Any]:
    end, text = 0, text.removeprefix("\ufeff").rstrip()
    while found := _VISIBLE.search(text, end):
        value, end = _DECODER.raw_decode(text, found.start())
        yield value


def _fasttext_records(file: File) -> Iterator[Record]:
    with file.text() as stream:
        for number, line in enumerate(stream, 1):
            if not line.isspace():
                text, labels = _FASTTEXT_LABEL.sub("", line).strip(), _FASTTEXT_LABEL.findall(line)
                yield f"line {number}", {"text": text, "label": labels}
