"""The examples and the per-example scores that a run keeps among its artifacts."""

from collections.abc import Sequence
from typing import Any

from fsqa.data.examples import Example
from fsqa.data.texts import TextExample
from fsqa.stats.comparison import Rows, compare, paired
from fsqa.tracking.runs import Run

REPLACEMENTS = "replacements.json"


def scores_file(prefix: str) -> str:
    return f"scores/{prefix.replace('/', '-')}.json"


def epoch_scores(epoch: int) -> str:
    return scores_file(f"dev-epoch-{epoch}")


def scored_epochs(run: Run) -> list[int]:
    files = set(run.list_files("scores"))
    return [epoch for epoch in range(len(files)) if epoch_scores(epoch) in files]


def kept_scores(run: Run, prefix: str) -> Rows:
    """The rows of "dev" or "test", or with "base/" its base's. Empty if it has none."""
    path, epoch = scores_file(prefix), run.fetch().data.metrics.get("best/epoch")
    if prefix.endswith("dev") and epoch is not None:
        path = epoch_scores(int(epoch) if prefix == "dev" else 0)
    return run.read_table(path) if path in run.list_files("scores") else []


def compare_scores(old: Rows, new: Rows) -> list[dict[str, Any]]:
    """Empty if they share no example."""
    old, new = paired(old, new)
    return compare(old, new) if new else []


def log_examples(run: Run, use: str, examples: Sequence[Example | TextExample]) -> None:
    """Each passage is stored once."""
    passages: dict[str, int] = {}
    rows = [
        [e.question, passages.setdefault(e.context, len(passages)), e.id, e.domain, e.answers]
        if isinstance(e, Example)
        else [e.task, e.texts, e.label, e.id]
        for e in examples
    ]
    run.log_json(f"examples/{use}.json", {"passages": list(passages), "rows": rows})


def read_examples(run: Run, use: str) -> list[Any]:
    """Empty if the run has none for that use."""
    if (path := f"examples/{use}.json") not in run.list_files("examples"):
        return []
    stored = run.read_json(path)
    passages, rows = stored["passages"], stored["rows"]
    if passages:
        return [Example(q, passages[at], name, domain, tuple(a)) for q, at, name, domain, a in rows]
    return [TextExample(task, tuple(texts), label, name) for task, texts, label, name in rows]
