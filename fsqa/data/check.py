"""What is in some data files, found out without a model."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path
from statistics import median_low
from typing import Any

from fsqa.data.columns import find_columns
from fsqa.data.files import Source, file_name, list_files, opened
from fsqa.data.questions import COLUMNS, read_file
from fsqa.data.splits import Split, trainable
from fsqa.data.texts import file_texts, read_tasks, text_records
from fsqa.params import FileOptions
from fsqa.params.tasks import TaskSpec

# For a table of texts that is checked without a tasks file to name its columns.
_TEXT_COLUMNS = {
    "first": ("sentence1", "text1", "question1", "text_a", "premise", "sentence", "text"),
    "second": ("sentence2", "text2", "question2", "text_b", "hypothesis", "text_pair"),
    "label": ("label", "sentiment", "is_duplicate", "similarity", "score", "class", "target"),
}
_LABELS_SHOWN = 20

# What is reported of a file, and its examples' keys.
Checked = tuple[dict[str, Any], list[str]]


def check_data(
    *paths: str | Path, encoding: str | None = None, columns: str | None = None
) -> dict[str, Any]:
    """Reads data files, folders, URLs or tasks files as training would, and says what is in them.

    `examples` counts what training would use, or all of a file that has no labels.
    """
    settings = FileOptions.parse({"encoding": encoding, "columns": columns})
    sources = dict.fromkeys(source for path in paths for source in list_files(str(path)))
    checked = [found for source in sources for found in _check(source, settings)]
    keys = [(report["path"], set(keys)) for report, keys in checked]
    shared = ((a, b, len(ours & theirs)) for (a, ours), (b, theirs) in combinations(keys, 2))
    return {
        "files": [report | {"duplicates": len(keys) - len(set(keys))} for report, keys in checked],
        "overlap": [{"paths": [a, b], "examples": count} for a, b, count in shared if count],
    }


def _check(source: Source, options: FileOptions) -> Iterator[Checked]:
    if file_name(source).lower().endswith((".yaml", ".yml")):
        for name, task in read_tasks(str(source)).items():
            for paths in filter(None, (task.train, task.dev, task.test)):
                yield from (_texts(file, name, task) for file in list_files(paths))
    elif not options.columns and (spec := _guess_task(source, options.encoding)):
        yield _texts(source, "", spec)
    else:
        yield _questions(source, options)


def _guess_task(source: Source, encoding: str) -> TaskSpec | None:
    wanted = [name for names in (*COLUMNS.values(), *_TEXT_COLUMNS.values()) for name in names]
    with opened(source, encoding) as file:
        _, record = next(text_records(file, wanted), ("", {}))
    try:
        columns = find_columns(list(record), {"question": COLUMNS["question"]} | _TEXT_COLUMNS)
    except ValueError:
        return None
    if "question" in columns or "first" not in columns or "qas" in record:
        return None
    texts = [columns[part] for part in ("first", "second") if part in columns]
    label = columns.get("label", "label")
    return TaskSpec(kind="classification", text=texts, label=label, encoding=encoding)


def _questions(source: Source, options: FileOptions) -> Checked:
    reading = read_file(source, options)
    everything, notes = reading.examples, reading.notes.copy()
    labelled = [example for example in everything if example.answers]
    used = trainable(Split(str(source), labelled), quietly=True).examples or everything
    notes["questions with no label"] = len(everything) - len(labelled)
    notes["answers that are nowhere in their passage"] = (
        len(labelled) - len(used) if labelled else 0
    )
    notes["unanswerable questions"] = sum(example.unanswerable for example in used)
    lengths = {
        "question": _words([example.question for example in used]),
        "passage": _words(list({example.context for example in used})),
        "answer": _words([e.answers[0] for e in used if e.spans]),
    }
    report = {
        "path": str(source),
        "examples": len(used),
        "repaired": reading.repaired,
        "skipped": reading.skipped + len(everything) - len(used),
        "unanswerable": notes["unanswerable questions"],
        "domains": dict(Counter(example.domain for example in used)),
        "words": {part: counts for part, counts in lengths.items() if counts},
        "notes": dict(+notes),
    }
    return report, [example.key for example in everything]


def _texts(source: Source, task: str, spec: TaskSpec) -> Checked:
    everything = list(file_texts(source, task, spec))
    labels = Counter(str(example.label) for example in everything if example.label is not None)
    used = labels.total() or len(everything)
    report = {
        "path": str(source),
        "examples": used,
        "repaired": 0,
        "skipped": len(everything) - used,
        "labels": dict(sorted(labels.items())) if len(labels) <= _LABELS_SHOWN else {},
        "words": {
            column: _words([example.texts[at] for example in everything])
            for at, column in enumerate(spec.text)
        },
        "notes": dict(
            +Counter({"rows with no label or no text": len(everything) - labels.total()})
        ),
    }
    return report, [example.key for example in everything]


def _words(texts: Sequence[str]) -> dict[str, int]:
    counts = [len(text.split()) for text in texts]
    return {"median": median_low(counts), "longest": max(counts)} if counts else {}
