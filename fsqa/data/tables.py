"""Named columns from CSV, TSV and JSON Lines. Every cell stays the text that it was."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from fsqa.data.files import json_values, read_text
from fsqa.errors import InputError, suggest

_DELIMITERS = "\t,;"
# How far down a header may be, under a title.
_HEADER_LINES = 20

csv.field_size_limit(2**31 - 1)

Line = tuple[int, list[str]]


@dataclass(frozen=True)
class Table:
    # Each row's line number, and its cells by the names asked for.
    rows: list[tuple[int, dict[str, str]]]
    # Spreadsheets that part cells with semicolons write decimals with commas.
    decimal_comma: bool = False


def read_table(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Table:
    """Column names match whatever their case or spacing."""
    text, delimiter = read_text(path), None
    if text.lstrip().startswith("{"):
        header, lines = _json_lines(text, path)
    else:
        start, delimiter, header = _find_header(text, required)
        lines = _delimited_lines(text, start, delimiter, len(header), path)
    keys, columns = [_key(name) for name in header], {}
    for name in [*required, *optional]:
        if keys.count(_key(name)) > 1:
            raise InputError(f"{path}: more than one column is called {name!r}")
        if _key(name) in keys:
            columns[name] = keys.index(_key(name))
        elif name in required:
            raise InputError(f"{path}: no column {name!r}; {suggest(name, filter(None, header))}")
    rows = [(line, {name: cells[at] for name, at in columns.items()}) for line, cells in lines]
    if not rows:
        raise InputError(f"{path}: holds no rows")
    return Table(rows, decimal_comma=delimiter == ";")


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


def _json_lines(text: str, path: Path) -> tuple[list[str], list[Line]]:
    records = list(json_values(text, path))
    for line, record in records:
        if not isinstance(record, dict):
            raise InputError(f"{path}: line {line}: expected a JSON object")
    header = list(dict.fromkeys(name for _, record in records for name in record))
    return header, [
        (line, ["" if record.get(name) is None else str(record[name]) for name in header])
        for line, record in records
    ]


def _find_header(text: str, required: Sequence[str]) -> tuple[int, str, list[str]]:
    """The first line, and the delimiter, that give the most of the required names."""
    wanted = set(map(_key, required))
    readings = [
        (number, delimiter, next(csv.reader([line], delimiter=delimiter), []))
        for number, line in enumerate(islice(io.StringIO(text or "\n"), _HEADER_LINES), 1)
        for delimiter in _DELIMITERS
    ]
    return max(readings, key=lambda r: (len(wanted & set(map(_key, r[2]))), len(r[2]) > 1, -r[0]))


def _delimited_lines(text: str, start: int, delimiter: str, width: int, path: Path) -> list[Line]:
    def parse(*, quoted: bool) -> list[Line]:
        quoting = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
        body = islice(io.StringIO(text), start, None)
        reader = csv.reader(body, delimiter=delimiter, quoting=quoting, strict=True)  # type: ignore[arg-type]
        try:
            lines = [(start + reader.line_num, row) for row in reader if "".join(row).strip()]
        except csv.Error as error:
            line = start + reader.line_num
            raise InputError(f"{path}: line {line}: a quote is out of place ({error})") from None
        for line, cells in lines:
            if len(cells) < width or "".join(cells[width:]).strip():
                raise InputError(
                    f"{path}: line {line}: has {len(cells)} cells, and the header has {width}"
                )
        return lines

    # Some TSV files quote as CSV does, and in others a quote is only a character. Reading the
    # second kind as the first joins rows, so the reading that keeps more rows is the right one.
    readings, errors = [], []
    for quoted in (True, False) if delimiter == "\t" else (True,):
        try:
            readings.append(parse(quoted=quoted))
        except InputError as error:
            errors.append(error)
    if not readings:
        raise errors[-1]
    return max(readings, key=len)
