"""What a caller may ask of any prediction: more answers than one, or only sure ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any

from fsqa.errors import InputError

MOST_ANSWERS = 20
# What stands in for an answer or a label that is withheld.
_NOTHING = {"answer": "", "start": 0, "end": 0, "prediction": None, "source": None, "page": None}


@dataclass(frozen=True)
class AnswerOptions:
    top_k: int = 1
    min_confidence: float = 0.0

    def updated(self, values: Mapping[str, Any]) -> AnswerOptions:
        """With those of its fields that `values` has. A table's blank, NaN, is no value."""
        given = {k: v for k in OPTION_NAMES if (v := values.get(k)) is not None and v == v}
        count, least = (given.get(name, getattr(self, name)) for name in OPTION_NAMES)
        if isinstance(count, bool) or count not in range(1, MOST_ANSWERS + 1):
            raise InputError(
                f"top_k must be a whole number from 1 to {MOST_ANSWERS}, not {count!r}"
            )
        if isinstance(least, bool) or not isinstance(least, Real) or not 0 <= float(least) <= 1:
            raise InputError(f"min_confidence must be a number from 0 to 1, not {least!r}")
        return replace(self, top_k=int(count), min_confidence=float(least))

    def applied(self, row: dict[str, Any]) -> dict[str, Any]:
        """The row less what is under `min_confidence`. It keeps its confidence, to show why."""
        if "alternatives" in row:
            sure = [one for one in row["alternatives"] if one["confidence"] >= self.min_confidence]
            row = row | {"alternatives": sure}
        if row["confidence"] is None or row["confidence"] >= self.min_confidence:
            return row
        return {name: _NOTHING.get(name, value) for name, value in row.items()}


OPTION_NAMES = tuple(field.name for field in fields(AnswerOptions))


def require_fields(request: Any, names: Sequence[str]) -> None:
    """Raises `ValueError` unless the request has text under each name."""
    if not isinstance(request, Mapping):
        raise ValueError(f"expected an object, not {request!r:.60}")
    for name in names:
        if not isinstance(request.get(name), str):
            raise ValueError(f"needs {name!r}, as text")
