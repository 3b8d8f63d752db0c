"""Writing predictions, and questions as SQuAD JSON."""

import csv
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TextIO, get_args

from fsqa.data import limits
from fsqa.data.examples import Example
from fsqa.errors import InputError, require_known

Format = Literal["json", "jsonl", "csv", "squad"]
# The first fields of a reader's and a classifier's rows.
_PREDICTIONS = (
    ["id", "answer", "start", "end", "score", "expert"],
    ["id", "task", "prediction", "score"],
)
_OUTCOMES = (
    ["id", "domain", "question", "answers", "answer", "start", "end", "f1", "em"],
    ["id", "task", "text", "text_pair", "label", "prediction", "confidence"],
)


def choose_format(path: Path, named: str | None) -> str:
    kind = named or path.suffix.lower().removeprefix(".")
    if not named and kind not in get_args(Format):
        raise InputError(f"output: end {path.name} in .json, .jsonl or .csv, or give a format")
    require_known("format", kind, get_args(Format))
    return kind


def holds_predictions(path: Path) -> bool:
    """Whether the file is one that `predict` wrote, in any format."""
    with path.open("rb") as file, suppress(ValueError):
        if file.readline(3).strip() == b"{":
            answers = json.loads(path.read_bytes()).values()
            return not any(isinstance(answer, list | dict) for answer in answers)
    return _begins_with(path, _PREDICTIONS)


def holds_outcomes(path: Path) -> bool:
    """Whether the file is one that `evaluate` wrote."""
    return _begins_with(path, _OUTCOMES)


def _begins_with(path: Path, layouts: Iterable[list[str]]) -> bool:
    """A field that fsqa does not write, such as a user's notes, makes it another file."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = [file.readline(limits.TEXT_CHARACTERS).strip().rstrip(",") for _ in range(2)]
    try:
        names = list(json.loads(lines[1] if lines[0] == "[" else lines[0]))
    except ValueError, TypeError:
        names = lines[0].split(",")
    optional = {"confidence", "alternatives", "source", "page"}
    return any(
        names[: len(one)] == one and optional.issuperset(names[len(one) :]) for one in layouts
    )


def write_predictions(rows: Iterable[Mapping[str, Any]], kind: str, stream: TextIO) -> int:
    """Writes the rows, and gives their count. Nothing is written before the first is ready."""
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
    """The value, with a leading quote if a spreadsheet would run it as a formula."""
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    risky = isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r\n"))
    return f"'{value}" if risky else value


def squad_document(examples: Iterable[Example]) -> dict[str, Any]:
    """SQuAD JSON with an article per domain. A repeated id gets a suffix."""
    articles: dict[str, dict[str, list[dict[str, Any]]]] = {}
    uses: Counter[str] = Counter()
    for example in examples:
        name = example.id
        while uses[name]:
            uses[name] += 1
            name = f"{name}-{uses[name]}"
        uses[name] += 1
        answers = [{"text": example.context[a:b], "answer_start": a} for a, b in example.spans]
        articles.setdefault(example.domain, {}).setdefault(example.context, []).append(
            {"id": name, "question": example.question, "answers": answers}
            | ({"is_impossible": True} if example.unanswerable else {})
        )
    return {
        "data": [
            {
                "title": domain,
                "domain": domain,
                "paragraphs": [{"context": text, "qas": qas} for text, qas in passages.items()],
            }
            for domain, passages in articles.items()
        ]
    }
