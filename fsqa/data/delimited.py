"""CSV and TSV. Every cell stays the text that it was."""

import csv
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from fsqa.data import limits
from fsqa.data.columns import Record, TableRow, at, count_known, header_names
from fsqa.data.files import File
from fsqa.errors import InputError

_DELIMITERS = "\t,;|"
# How far down a header may be, under a title.
HEADER_LINES = 20
_LINE_CHARACTERS = 16 * limits.TEXT_CHARACTERS


class SemicolonRow(TableRow):
    """A row of a file that parts its cells with semicolons, and so has decimal commas."""


@dataclass(frozen=True)
class _Layout:
    header_line: int
    delimiter: str
    header: list[str]
    # A row may leave off the cells past this many, which are not read.
    width: int
    # Each delimiter is followed by a space.
    spaced: bool
    quoted: bool = True


def delimited_records(file: File, wanted: Collection[str]) -> Iterator[Record]:
    layout = _find_header(file, wanted)
    names = header_names(layout.header)
    if not count_known(names, wanted):
        # Its rows would be refused for their shape, when the cause is the names.
        yield from [("", TableRow.fromkeys(names))] if any(names) else []
        return
    if layout.delimiter == "\t":
        layout = _settle_quoting(file, layout)
    kind = SemicolonRow if layout.delimiter == ";" else TableRow
    for line, cells in _rows(file, layout):
        yield f"line {line}", kind(zip(names, cells, strict=False))


def _lines(file: File) -> Iterator[str]:
    with file.text() as stream:
        for number, line in enumerate(iter(partial(stream.readline, _LINE_CHARACTERS), ""), 1):
            if len(line) == _LINE_CHARACTERS:
                raise at(file, f"line {number}", f"is over {_LINE_CHARACTERS:,} characters long")
            yield line


def _find_header(file: File, wanted: Collection[str]) -> _Layout:
    """The first line, and the delimiter, that give the most of the wanted names."""
    top = enumerate(list(islice(_lines(file), HEADER_LINES)) or [""], 1)
    layouts = [_layout(number, line, mark, wanted) for number, line in top for mark in _DELIMITERS]
    return max(
        layouts,
        key=lambda one: (
            count_known(one.header, wanted),
            sum(map(bool, one.header)) > 1,
            -one.header_line,
        ),
    )


def _layout(number: int, line: str, delimiter: str, wanted: Collection[str]) -> _Layout:
    cells = _next_row(csv.reader([line], delimiter=delimiter)) or []
    header = [cell.strip('" ') for cell in cells]
    width = max((at for at, name in enumerate(header, 1) if count_known([name], wanted)), default=0)
    spaced = len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])
    return _Layout(number, delimiter, header, max(width, min(sum(map(bool, header)), 2)), spaced)


def _settle_quoting(file: File, layout: _Layout) -> _Layout:
    """Decides whether a TSV file quotes as CSV does, or has quotes as plain characters.

    Reading the second kind as the first joins rows, so the reading with more rows is right.
    """
    counts, errors = [], []
    for candidate in (layout, replace(layout, quoted=False)):
        try:
            counts.append((sum(1 for _ in _rows(file, candidate)), candidate))
        except InputError as error:
            errors.append(error)
    if not counts:
        raise errors[-1]
    if len(layout.header) == 1:  # Any line is a row there, so more rows prove nothing.
        return counts[0][1]
    return max(counts, key=lambda counted: counted[0])[1]


def _rows(file: File, layout: _Layout) -> Iterator[tuple[int, list[str]]]:
    """Each row with its first line's number. Empty rows and repeats of the header are layout."""
    body = islice(_lines(file), layout.header_line, None)
    quoting = csv.QUOTE_MINIMAL if layout.quoted else csv.QUOTE_NONE
    dialect: dict[str, Any] = {"quoting": quoting, "skipinitialspace": layout.spaced}
    reader = csv.reader(body, delimiter=layout.delimiter, strict=True, **dialect)
    header, line = layout.header, layout.header_line + 1
    try:
        for cells in iter(partial(_next_row, reader), None):
            if "".join(cells).strip() and [cell.strip("\ufeff ") for cell in cells] != header:
                if len(cells) < layout.width or "".join(cells[len(header) :]).strip():
                    cause = f"has {len(cells)} cells, and the header has {len(header)}"
                    raise at(file, f"line {line}", cause)
                yield line, cells
            line = layout.header_line + reader.line_num + 1
    except csv.Error as error:
        raise at(file, f"line {line}", f"a quote is out of place ({error})") from None


def _next_row(reader: Iterator[list[str]]) -> list[str] | None:
    """The next row, with long cells allowed. That limit is the process's, so it is put back."""
    before = csv.field_size_limit(_LINE_CHARACTERS)
    try:
        return next(reader, None)
    finally:
        csv.field_size_limit(before)
