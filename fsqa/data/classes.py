"""A text's label: one class, or one number."""

import math
import re
from collections.abc import Collection
from typing import Any

from fsqa.data.columns import text_of, unformatted, unquoted
from fsqa.data.examples import mended
from fsqa.data.labels import is_span
from fsqa.errors import InputError

Label = int | float | str

# "1" and "1.0" are one class, and "007" and "1.10" are names.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.(0+|\d*[1-9]))?")
_MULTI_LABEL = (
    "is a set of labels. fsqa gives each text one label, and does not train multi-label models; "
    "keep one label per row, or make a yes-or-no task of each"
)


def label_text(cell: Any, column: str) -> str:
    """A list of one label is that label. Raises `ValueError` for several."""
    value = unquoted(unformatted(cell))
    if isinstance(value, dict) and "choices" in value:
        value = value["choices"]
    if isinstance(value, list | set):
        if any(map(is_span, value)):
            raise ValueError(f"{column} holds spans, which are answers only beside a `question`")
        if len({str(item) for item in value}) > 1:
            raise ValueError(f"{value!r:.60} {_MULTI_LABEL}")
        value = next(iter(value), None)
    return mended(text_of(value, column)).strip()


def to_label(cell: str, kind: str, decimal_comma: bool) -> Label:
    # Elsewhere a comma before three digits may part the thousands.
    decimal_comma |= kind == "regression" and not re.search(r",\d{3}$", cell)
    numeral = cell.replace(",", ".") if decimal_comma else cell
    if kind == "classification":
        if not _PLAIN_NUMBER.fullmatch(numeral):
            return cell
        return int(number) if (number := float(numeral)).is_integer() else number
    try:
        if math.isfinite(number := float(numeral)) and "_" not in numeral:
            return number
    except ValueError:
        pass
    raise ValueError(f"a regression label must be a number such as 1.5, not {cell!r}")


def require_single_labels(source: object, labels: Collection[Label | None]) -> None:
    """Refuses classes that are one class spelt two ways, or several classes joined."""
    names = sorted(map(str, labels))
    spellings: dict[str, str] = {}
    for name in names:
        if (first := spellings.setdefault(name.casefold(), name)) != name:
            raise InputError(f"{source}: the labels {first!r} and {name!r} differ only in case")
    orders: dict[frozenset[str], list[str]] = {}
    for name in names:
        parts = [part.strip().casefold() for part in re.split(r"[#|;,]", name)]
        if len(parts) > 1 and all(parts):
            # A class may have a comma in it, so there every part must be a class too.
            are_classes = (all if "," in name else any)(part in spellings for part in parts)
            is_decimal = re.fullmatch(r"\d+,\d+", name)
            if are_classes or (
                not is_decimal and orders.setdefault(frozenset(parts), parts) != parts
            ):
                raise InputError(f"{source}: the label {name!r} {_MULTI_LABEL}")
