"""What is in some data files, found out without a model."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import combinations
from statistics import median_low
from typing import Any

from fsqa.data.classes import require_single_labels
from fsqa.data.files import Source, file_name, list_files
from fsqa.data.questions import read_file, require_distinct_domains
from fsqa.data.splits import Split, trainable
from fsqa.data.tables import Data, as_files
from fsqa.data.task_guessing import guess_task
from fsqa.data.text_splits import load_tasks
from fsqa.data.texts import TextRows, is_tasks_file, read_tasks
from fsqa.params import FileOptions
from fsqa.params.tasks import TaskSpec

_LABELS_SHOWN = _DUPLICATES_SHOWN = 20
_UNLABELLED = "rows with no label or no text"

# What is reported of a file, and its examples' keys.
Checked = tuple[dict[str, Any], list[str]]


def check_data(
    *paths: Data,
    encoding: str | None = None,
    columns: str | None = None,
    no_answer: str | None = None,
) -> dict[str, Any]:
    """Reads data files, folders, URLs or tasks files as training would, and says what is in them.

    `examples` counts what training would use, or all of a file that has no labels.
    """
    settings = FileOptions.parse({"encoding": encoding, "columns": columns, "no_answer": no_answer})
    with ExitStack() as stack:
        named = [stack.enter_context(as_files(path)) for path in paths]
        sources = dict.fromkeys(source for path in named for source in list_files(path))
        checked = [found for source in sources for found in _check(source, settings)]
    domains = (domain for report, _ in checked for domain in report.get("domains", ()))
    require_distinct_domains(", ".join(named), domains)
    keys = [(report["path"], set(keys)) for report, keys in checked]
    shared = ((a, b, len(ours & theirs)) for (a, ours), (b, theirs) in combinations(keys, 2))
    return {
        "files": [report | {"duplicates": len(keys) - len(set(keys))} for report, keys in checked],
        "overlap": [{"paths": [a, b], "examples": count} for a, b, count in shared if count],
    }


def _check(source: Source, options: FileOptions) -> Iterator[Checked]:
    if is_tasks_file(file_name(source)):
        for name, task in (tasks := read_tasks(str(source))).items():
            for paths in filter(None, (task.train, task.dev, task.test)):
                yield from (_texts(file, name, task) for file in list_files(paths))
        if all(task.train for task in tasks.values()):
            load_tasks(str(source))  # For what only shows between a task's files.
    elif spec := guess_task(source, options):
        yield _texts(source, "", spec)
    else:
        yield _questions(source, options)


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
    return _with_keys(report, everything, reading.places)


def _texts(source: Source, task: str, spec: TaskSpec) -> Checked:
    places, everything = zip(*(rows := TextRows(source, task, spec)), strict=True)
    if spec.kind == "classification":
        require_single_labels(source, {example.label for example in everything} - {None})
    labels = Counter(str(example.label) for example in everything if example.label is not None)
    if labels.keys() == {"-1"}:  # Hugging Face's test sets.
        labels.clear()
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
        "notes": dict(+(rows.notes + Counter({_UNLABELLED: len(everything) - labels.total()}))),
    }
    return _with_keys(report, everything, places)


def _with_keys(report: dict[str, Any], examples: Sequence[Any], places: Sequence[str]) -> Checked:
    """`duplicate_rows` has the places of the first few examples that are there more than once."""
    keys, rows = [example.key for example in examples], defaultdict(list)
    for key, place in zip(keys, places, strict=True):
        rows[key].append(place)
    repeated = [found for found in rows.values() if len(found) > 1]
    return report | {"duplicate_rows": repeated[:_DUPLICATES_SHOWN]}, keys


def _words(texts: Sequence[str]) -> dict[str, int]:
    counts = [len(text.split()) for text in texts]
    return {"median": median_low(counts), "longest": max(counts)} if counts else {}
