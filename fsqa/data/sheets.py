"""Excel workbooks, with each cell as near as it can be to what was typed."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator
from itertools import chain, islice, repeat
from typing import Any

from fsqa.data import limits
from fsqa.data.columns import Record, ShownNumber, TableRow, count_known, header_names
from fsqa.data.delimited import HEADER_LINES
from fsqa.data.files import File, require_size
from fsqa.errors import InputError

_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >]")
_BROKEN = (zipfile.BadZipFile, zlib.error, KeyError, OSError, SyntaxError, TypeError, ValueError)


def sheet_records(file: File, wanted: Collection[str]) -> Iterator[Record]:
    try:
        with zipfile.ZipFile(file.path) as archive:
            if not any(name.startswith("xl/") for name in archive.namelist()):
                raise InputError(f"{file}: an archive, not an xlsx workbook; unpack it first")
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
    with_data = [other.title for other in headers if headers[other][0] >= max(1, min(known, 2))]
    if len(with_data) > 1:
        raise InputError(
            f"{file}: the sheets {with_data[0]!r} and {with_data[1]!r} both hold data; "
            "save each as a file of its own, or join them with a `domain` column"
        )
    names = header_names(header)
    for number, cells in islice(enumerate(_rows(sheet, stream), 1), -above, None):
        if any(cell is not None and str(cell).strip() for cell in cells) and cells != list(header):
            yield f"row {number}", TableRow(zip(names, chain(cells, repeat(None)), strict=False))


def _sheets(stream: Any, *, values: bool) -> list[Any]:
    from openpyxl import load_workbook

    with warnings.catch_warnings(action="ignore"):  # Of styles and extensions that it skips.
        sheets: list[Any] = load_workbook(stream, read_only=True, data_only=values).worksheets
    for sheet in sheets:
        sheet.reset_dimensions()  # Some writers state too few rows.
    return sheets


def _rows(sheet: Any, stream: Any) -> Iterator[list[Any]]:
    """The sheet's rows. A cell that is merged down several stands in each of them."""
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
    value, typed = cell.value, next(iter(formula), cell.value)
    # Text that starts with "=" is stored as a formula, with no result or with this one.
    if value == "#NAME?" or (value is None and cell.data_type != "str"):
        return typed
    if cell.data_type == "e" and typed != value:
        return ValueError(f"the formula {typed} gives {value}")
    if isinstance(value, str):  # Excel's spelling of a carriage return.
        return value.replace("_x000D_", "\r")
    if type(value) in (int, float) and (shown := _shown(value, cell.number_format)):
        return ShownNumber(value, shown)
    return value


def _shown(number: float, style: str) -> str | None:
    """The number as Excel shows it, such as 007, 4.0, 15% or $1,200.50."""
    section = re.sub(r"\[\$([^\]-]*)[^\]]*\]", r"\1", style.partition(";")[0])
    plain = re.sub(r'[_*].|\[.*?\]|["\\]', "", section)
    if not (parts := re.fullmatch(r"([^#0?/]*)([#,]*)(0[0,]*)(?:\.(0+))?([^#0?/]*)", plain)):
        return None
    before, optional, whole, decimals, after = parts.groups("")
    width = len(whole) + len(decimals) + bool(decimals)
    digits = f"0{width}{',' * (',' in optional + whole)}.{len(decimals)}f"
    return f"{before}{number * (100 if '%' in after else 1):{digits}}{after}".strip()
