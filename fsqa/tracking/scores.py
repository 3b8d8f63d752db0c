"""The examples and the per-example scores that a run keeps among its artifacts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from fsqa.data.examples import Example
from fsqa.data.texts import TextExample
from fsqa.stats.comparison import Rows, compare, paired
from fsqa.tracking.runs import PARENT, Run
from fsqa.tracking.weights import find_version

STUDY_RESULTS = "results.json"
REPORT = "report.html"
REPLACEMENTS = "replacements.json"
CANDIDATES = "candidates.json"
# A tag: what the run's `base/test` scores are of.
BASELINE_NAME = "fsqa.baseline"
# A tag on a run whose dev scores are out-of-fold, which names what its `base/dev` scores are of.
OUT_OF_FOLD = "fsqa.out_of_fold"
# On such a run: its gains over that baseline, corrected for selection bias, by domain and in all.
CORRECTED_GAINS = "corrected-gains.json"


@dataclass(frozen=True)
class DevBaseline:
    """What a search's trials have to beat, scored on its dev examples."""

    name: str
    rows: Rows
    # For a reader, the settings with which its models find this baseline again.
    reader: dict[str, Any] | None = None
    # The configuration that it was scored with, since a study's first one may change.
    config: dict[str, Any] = field(default_factory=dict)
    # The bases that a screen chose among, the chosen one first, each with its untrained `rows` and
    # its `lead` over the chosen one on other searches' examples, per example of this search.
    bases: Sequence[dict[str, Any]] = ()


def scores_file(prefix: str) -> str:
    return f"scores/{prefix.replace('/', '-')}.json"


def epoch_scores(epoch: int) -> str:
    return scores_file(f"dev-epoch-{epoch}")


def scored_epochs(run: Run) -> list[int]:
    files = set(run.list_files("scores"))
    return [epoch for epoch in range(len(files)) if epoch_scores(epoch) in files]


def kept_scores(run: Run, prefix: str) -> Rows:
    """The rows of "dev", "test" or "base/test". Empty if it has none."""
    path, epoch = scores_file(prefix), run.fetch().data.metrics.get("best/epoch")
    if prefix == "dev" and epoch is not None:
        path = epoch_scores(int(epoch))
    return run.read_table(path) if path in run.list_files("scores") else []


def compare_scores(old: Rows, new: Rows) -> list[dict[str, Any]]:
    """Compares two models on the examples that they share, if there are any."""
    old, new = paired(old, new)
    return compare(old, new) if new else []


def compare_kept(first: Run, other: Run) -> list[dict[str, Any]]:
    """Two runs' kept weights on each split. Dev examples chose them, so those give no verdict."""
    found = []
    for split in ("test", "dev"):
        table = compare_scores(kept_scores(first, split), kept_scores(other, split))
        if split == "dev":
            table = [row | {"gain": row["gain"] | {"verdict": "not held out"}} for row in table]
        found += [{"split": split, "held_out": split == "test", "table": table}] if table else []
    return found


def log_examples(run: Run, use: str, examples: Sequence[Example | TextExample]) -> None:
    """Stores the examples on the run, each passage once."""
    passages: dict[str, int] = {}
    rows = [{field.name: getattr(e, field.name) for field in fields(e)} for e in examples]
    for row in (row for row in rows if "context" in row):
        row["context"] = passages.setdefault(row["context"], len(passages))
    run.log_json(f"examples/{use}.json", {"passages": list(passages), "rows": rows})


def log_answers(run: Run, use: str, examples: Sequence[Any], rows: Rows) -> None:
    """The kept weights' results as a table for people, worst first."""
    table = []
    for example, row in with_examples(examples, rows):
        if isinstance(example, Example):
            asked = {"question": example.question, "gold": " | ".join(example.answers)}
            table.append(asked | {name: row[name] for name in ("answer", "f1", "domain", "id")})
        else:
            given = {"text": " | ".join(example.texts), "gold": example.label}
            table.append(given | {name: row[name] for name in ("prediction", "task", "id")})
    table.sort(key=lambda row: row.get("f1", row.get("prediction") == row["gold"]))
    run.log_table(f"{use}-answers.json", table)


def with_examples(examples: Sequence[Any], rows: Rows) -> list[tuple[Any, Mapping[str, Any]]]:
    """Each row after its example."""
    by_key = {example.key: example for example in examples}
    return [(by_key[row["key"]], row) for row in rows if row["key"] in by_key]


def read_examples(run: Run, use: str) -> list[Any]:
    """The examples that `log_examples` stored for that use, if any."""
    if (path := f"examples/{use}.json") not in run.list_files("examples"):
        return []
    stored = run.read_json(path)
    rows = [{name: _frozen(value) for name, value in row.items()} for row in stored["rows"]]
    if passages := stored["passages"]:
        return [Example(**row | {"context": passages[row["context"]]}) for row in rows]
    return [TextExample(**row) for row in rows]


def model_examples(name: str, use: str) -> list[Any]:
    """`read_examples` for a run id or a `models:/` address."""
    run = Run(str(find_version(name).run_id) if name.startswith("models:/") else name)
    return read_examples(run, use) if run.is_stored else []


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def results_of_study(run: Run) -> dict[str, Any] | None:
    """Those of the study that the run belongs to, if both are still stored."""
    study = Run(parent) if run.is_stored and (parent := run.tags.get(PARENT)) else None
    is_kept = study and study.is_stored and STUDY_RESULTS in study.list_files()
    return study.read_json(STUDY_RESULTS) if study and is_kept else None
