"""Data that is in memory: a DataFrame, a list of dicts or a Hugging Face `Dataset`.

It is written out as JSON Lines, so that it is read, checked and tracked just as a file is.
"""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fsqa import folders
from fsqa.data.examples import Example
from fsqa.data.files import file_digest
from fsqa.errors import InputError

# A path or URL, several of those, or a table in memory.
Data = Any

# A question that names no domain takes its file's name as one.
_FILE = "data.jsonl"
_DATA_KEYS = ("train", "dev", "test")


def is_table(data: Data) -> bool:
    if isinstance(data, list | tuple):
        return not data or not all(isinstance(item, str | os.PathLike) for item in data)
    return not (data is None or isinstance(data, str | os.PathLike | int | float))


@contextmanager
def as_files(data: Data) -> Iterator[str]:
    """Its paths. A table's file lasts for the block, and errors name its rows."""
    if not is_table(data):
        yield ",".join(map(str, data)) if isinstance(data, list | tuple) else str(data)
        return
    with TemporaryDirectory() as scratch:
        _write(data, path := Path(scratch, _FILE))
        try:
            yield str(path)
        except InputError as error:
            said = str(error).replace(f"{path}: line", "the data: row")
            raise InputError(said.replace(str(path), "the data")) from None


def stored(data: Data) -> Data:
    """A table's copy in the workspace, named by its digest, so that a run can be repeated."""
    if not is_table(data):
        return data
    with as_files(data) as draft:
        if not (path := folders.state() / "data" / file_digest(Path(draft))[:16] / _FILE).exists():
            with folders.written_whole(path) as copy:
                copy.write_bytes(Path(draft).read_bytes())
    return str(path)


def with_tables_stored(params: Mapping[str, Any]) -> dict[str, Any]:
    """An entry point's parameters, with a path in place of each table, a task's included."""
    found = {name: stored(v) if name in _DATA_KEYS else v for name, v in params.items()}
    if isinstance(tasks := found.get("tasks"), Mapping):
        found["tasks"] = {
            name: with_tables_stored(task) if isinstance(task, Mapping) else task
            for name, task in tasks.items()
        }
    return found


def _write(data: Data, path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        for number, row in enumerate(_rows(data), 1):
            if isinstance(row, Example):
                row = _fields(row)
            if not isinstance(row, Mapping):
                raise InputError(f"the data: row {number}: expected a dict, not {row!r:.60}")
            print(json.dumps(dict(row), default=_plain, skipkeys=True), file=file)


def _rows(data: Data) -> Iterable[Any]:
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        if data.columns.has_duplicates:
            name = data.columns[data.columns.duplicated()][0]
            raise InputError(f"the data: more than one column is called {name!r}")
        frame = data.reset_index() if data.index.name not in (None, *data.columns) else data
        return frame.astype(object).where(frame.notna(), None).to_dict("records")
    for method in ("to_pylist", "to_dicts"):  # Arrow's and Polars'.
        if hasattr(data, method):
            return getattr(data, method)()
    if isinstance(data, Mapping):
        if any(hasattr(value, "features") for value in data.values()):
            raise InputError(f"the data: has the splits {', '.join(data)}; give one of them")
        return [data]
    if not isinstance(data, Iterable):
        raise InputError(f"the data: expected a path, a DataFrame or rows, not {data!r:.60}")
    return data


def _fields(example: Example) -> dict[str, Any]:
    starts = {example.context[start:end]: start for start, end in reversed(example.spans)}
    answers = [{"text": text, "answer_start": starts.get(text)} for text in example.answers]
    row = {name: getattr(example, name) for name in ("id", "question", "context", "domain")}
    row |= {"answers": answers, "is_impossible": example.unanswerable}
    return {name: value for name, value in row.items() if value or name == "context"}


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
