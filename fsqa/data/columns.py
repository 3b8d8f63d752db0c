"""Which column holds what, and a cell's text."""

import ast
import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, time, timedelta
from functools import lru_cache
from typing import Any, NamedTuple

from fsqa.data import limits
from fsqa.errors import InputError

# Where it is in its file, and its values by their names.
Record = tuple[str, Mapping[str, Any]]


# numpy prints an array with no commas, and Python would join its strings.
_LITERAL = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\d+|\})(\s+(?=['"\d{]))?""")


class TableRow(dict[str, Any]):
    """A record whose names come from its file's header."""


@dataclass(frozen=True)
class Void:
    """Stands for a label that the tool which exported it says does not hold."""

    # What such rows are counted as.
    note: str


class ShownNumber(NamedTuple):
    """A spreadsheet's cell. Text is what it shows, and a label or an offset is its value."""

    value: float
    text: str


def unformatted(cell: Any) -> Any:
    return cell.value if isinstance(cell, ShownNumber) else cell


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def unquoted(cell: Any) -> Any:
    """The list or object that a cell holds as JSON or as Python prints it, else the cell."""
    if not isinstance(cell, str) or not cell.startswith(("[", "{")):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    plain = re.sub(r"(?s)array\((\[.*?\])(,\s*dtype=[^)]*)?\)", r"\1", cell[:100_000])
    plain = _LITERAL.sub(lambda found: f"{found[1]}," if found[2] else found[1], plain)
    try:
        return ast.literal_eval(plain)
    except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
        return cell


@lru_cache(4096)
def key(name: str) -> str:
    """A column's name without its case or spacing, for matching."""
    return re.sub(r"[\s_.\ufeff-]+", "", name).casefold()


def count_known(header: Iterable[Any], wanted: Collection[str]) -> int:
    return len({key(cell) for cell in header if isinstance(cell, str)} & set(map(key, wanted)))


def find_columns(names: Sequence[str], choices: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """For each field, the one of `names` that matches the earliest of its choices, if any does."""
    found: dict[str, str] = {}
    for field, accepted in choices.items():
        for choice in accepted:
            matching = [name for name in names if key(name) == key(choice)]
            if len(matching) > 1:
                raise ValueError(f"more than one column is called {choice!r}")
            if matching and matching[0] not in found.values():
                found[field] = matching[0]
                break
    return found


def header_names(cells: Iterable[Any]) -> list[str]:
    """Distinct names. A repeat gains a space, so it still matches, and is refused if it is used."""
    names: dict[str, None] = {}
    for at, cell in enumerate(cells):
        name = "" if cell is None else str(cell).strip()
        names[name + " " * at if name in names else name] = None
    return list(names)


def text_of(value: Any, field: str) -> str:
    """A cell's text. Raises `ValueError` for a date, a list or the like."""
    if value is None or value != value or isinstance(value, Void):
        return ""
    if isinstance(value, ShownNumber):
        return value.text
    if isinstance(value, ValueError):
        raise ValueError(f"{field}: {value}")
    if isinstance(value, date | time | timedelta):
        raise ValueError(
            f"{field} was turned into the date or time {value}; "
            "format the column as text and enter it again"
        )
    if isinstance(value, list | dict | bytes):
        raise ValueError(f"{field} must be text, not {value!r:.60}")
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    if len(text) > limits.TEXT_CHARACTERS:
        raise ValueError(f"{field} is over the limit of {limits.TEXT_CHARACTERS:,} characters")
    return text


def at(file: object, place: str, cause: object) -> InputError:
    return InputError(": ".join(str(part) for part in (file, place, cause) if part))


class NameFault(InputError):
    """A fault in a record's names, which in a table is its header's."""


def name_fault(file: object, place: str, record: Mapping[str, Any], cause: object) -> NameFault:
    return NameFault(*at(file, "the header" if isinstance(record, TableRow) else place, cause).args)
