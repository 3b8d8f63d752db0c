"""Writing predictions, a row at a time."""

import csv
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, TextIO, get_args

from fsqa.errors import InputError, require_known

Format = Literal["json", "jsonl", "csv", "squad"]


def choose_format(path: Path, named: str | None) -> str:
    kind = named or path.suffix.lower().removeprefix(".")
    if not named and kind not in get_args(Format):
        raise InputError(f"output: end {path.name} in .json, .jsonl or .csv, or give a format")
    require_known("format", kind, get_args(Format))
    return kind


def write_predictions(rows: Iterable[Mapping[str, Any]], kind: str, stream: TextIO) -> int:
    """Gives their count. Nothing is written before the first row is ready."""
    opening, closing = {"json": ("[", "\n]\n"), "squad": ("{", "\n}\n")}.get(kind, ("", ""))
    table, count = csv.writer(stream), 0
    for count, row in enumerate(rows, 1):
        if kind == "jsonl":
            print(json.dumps(row), file=stream)
        elif kind == "csv":
            if count == 1:
                stream.write("\ufeff")  # Without it, Excel does not read UTF-8.
                table.writerow(row)
            table.writerow(map(_inert, row.values()))
        else:
            answer = {row["id"]: row["answer"] if "answer" in row else row["prediction"]}
            item = json.dumps(row) if kind == "json" else json.dumps(answer)[1:-1]
            stream.write(f"{opening if count == 1 else ','}\n  {item}")
    stream.write(closing)
    return count


def _inert(value: Any) -> Any:
    """A spreadsheet would run such text as a formula."""
    risky = isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r\n"))
    return f"'{value}" if risky else value
