"""Excel workbooks, with each cell as near as it can be to what was typed."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

from fsqa.data import limits
from fsqa.data.columns import Record, count_known, header_names
from fsqa.data.delimited import HEADER_LINES
from fsqa.data.files import File, require_size
from fsqa.errors import InputError

_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >]")
_BROKEN = (zipfile.BadZipFile, zlib.error, KeyError, OSError, SyntaxError, TypeError, ValueError)


def sheet_records(file: File, wanted: Collection[str]) -> Iterator[Record]:
    try:
        with zipfile.ZipFile(file.path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        require_size(file, "unpacks to", size, limits.unpacked_bytes(file.path.stat().st_size))
        with file.path.open("rb") as stream:
            yield from _records(file, stream, wanted)
    except _BROKEN as error:
        raise InputError(f"{file}: not a readable xlsx workbook ({error})") from None


def _records(file: File, stream: Any, wanted: Collection[str]) -> Iterator[Record]:
    headers = {}
    for sheet in _sheets(stream, values=True):
        top = enumerate(islice(sheet.iter_rows(values_only=True), HEADER_LINES), 1)
        found = [(count_known(row, wanted), -number, row) for number, row in top if any(row)]
        if found and sheet.sheet_state == "visible":
            headers[sheet] = max(found)
    if not headers:
        return
    sheet = max(headers, key=lambda sheet: headers[sheet][0])
    known, above, header = headers[sheet]
    rivals = [other.title for other in headers if headers[other][0] >= max(1, min(known, 2))]
    if len(rivals) > 1:
        raise InputError(
            f"{file}: the sheets {rivals[0]!r} and {rivals[1]!r} both hold data; "
            "save each as a file of its own, or join them with a `domain` column"
        )
    names = header_names(header)
    for number, cells in islice(enumerate(_rows(sheet, stream), 1), -above, None):
        if any(cell is not None and str(cell).strip() for cell in cells) and cells != list(header):
            yield f"row {number}", dict.fromkeys(names) | dict(zip(names, cells, strict=False))


def _sheets(stream: Any, *, values: bool) -> list[Any]:
    from openpyxl import load_workbook

    with warnings.catch_warnings(action="ignore"):  # Of styles and extensions that it skips.
        sheets: list[Any] = load_workbook(stream, read_only=True, data_only=values).worksheets
    for sheet in sheets:
        sheet.reset_dimensions()  # Some writers state too few rows.
    return sheets


def _rows(sheet: Any, stream: Any) -> Iterator[list[Any]]:
    """A cell that is merged down the rows stands in each of them."""
    from openpyxl.utils import range_boundaries

    # openpyxl gives merged ranges only when it holds every cell in memory.
    with sheet._get_source() as source:
        xml = source.read()
    merges: dict[Any, list[Any]] = {}
    for left, top, _, bottom in (range_boundaries(ref.decode()) for ref in _MERGED.findall(xml)):
        merges.setdefault(top, []).append((left, bottom))
    typed: Iterator[Any] = iter(())
    if _FORMULA.search(xml):
        [twin] = [other for other in _sheets(stream, values=False) if other.title == sheet.title]
        typed = twin.iter_rows(values_only=True)
    carried: dict[int, tuple[int, Any]] = {}
    for number, row in enumerate(sheet.iter_rows(), 1):
        formulas = next(typed, ())
        cells = {at: _value(cell, formulas[at : at + 1]) for at, cell in enumerate(row)}
        for column, bottom in merges.get(number, ()):
            carried[column - 1] = bottom, cells.get(column - 1)
        cells |= {at: value for at, (bottom, value) in carried.items() if number <= bottom}
        yield [cells.get(at) for at in range(max(cells, default=-1) + 1)]


def _value(cell: Any, formula: tuple[Any, ...]) -> Any:
    # Text that starts with "=" is stored as a formula, whose result is missing or an error.
    if formula and (cell.value is None or cell.data_type == "e"):
        return formula[0]
    if isinstance(cell.value, int | float) and cell.number_format.endswith("%"):
        return f"{cell.value * 100:.12g}%"
    if isinstance(cell.value, str):  # Excel's spelling of a carriage return.
        return cell.value.replace("_x000D_", "\r")
    return cell.value
