"""The evidence for promoting one of fsqa's own models: its scores on held-out examples."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mlflow.entities.model_registry import ModelVersion

from fsqa.data.examples import digest
from fsqa.engine.devices import choose_runtime
from fsqa.errors import InputError, describe, is_outage
from fsqa.models.cache import ModelCache
from fsqa.params import FileOptions, Hardware
from fsqa.registry.load_check import load_failure
from fsqa.registry.logged_models import has_altered_code
from fsqa.registry.out_of_fold import champion_rows, corrected_table, has_out_of_fold_scores
from fsqa.registry.versions import decisions_on, run_of, versions_of
from fsqa.stats.comparison import Rows, compare, over_silence, paired
from fsqa.tracking.runs import Run
from fsqa.tracking.scores import OUT_OF_FOLD, kept_scores, read_examples
from fsqa.tracking.weights import find_version

log = logging.getLogger(__name__)

# With fewer, even a clean sweep is too likely by chance.
FEWEST_PASSAGES = 5


@dataclass(frozen=True)
class HeldOut:
    """Where a promotion's examples come from. With no `data`, the version's own test set."""

    data: str | None
    splits: list[str]
    files: FileOptions


def examine(
    version: ModelVersion, champion: int | None, source: HeldOut, hardware: Hardware, *, force: bool
) -> tuple[dict[str, Any], bool]:
    """The evidence, with the failed checks as its `objections`, and whether the candidate loads."""
    runtime = choose_runtime(hardware)
    cache, uri = ModelCache(memory_share=0), f"models:/{version.name}/{version.version}"
    run = Run(run_id) if (run_id := run_of(version)) and not source.data else None
    examples = read_examples(run, "test") if run and run.is_stored else []
    folded = run if run and has_out_of_fold_scores(run) and not _covers(examples, run) else None
    if not (source.data or examples or folded or force):
        raise InputError(f"{uri} was made with no test data, so give held-out examples with --data")
    try:
        candidate = cache.model(uri, runtime)
    except Exception as error:
        if is_outage(error):
            raise
        return {"objections": [f"It does not load: {describe(error)}"]}, False
    if source.data:
        examples = candidate.read_labelled(source.data, source.splits, source.files)
    holder = cache.model(f"models:/{version.name}/{champion}", runtime) if champion else None
    if holder and not candidate.is_comparable(holder):
        raise InputError(f"{uri} is another kind of model than the champion; use another name")

    if has_altered_code(uri):
        return {"objections": ["Its copy of fsqa's code has changed since it was logged."]}, False
    log.info("loading %s in a new process", uri)
    if failure := load_failure(cache.pretrained(uri).folder, [candidate.sample_request()]):
        return {"objections": [f"It does not load in a new process: {failure}"]}, False
    against, dropped = f"champion (version {champion})", set[str]()
    if folded:
        examples, old = read_examples(folded, "dev"), kept_scores(folded, "base/dev")
        if holder:
            its_run = run_of(find_version(f"models:/{version.name}/{champion}"))
            old, dropped = champion_rows(candidate, examples, holder, its_run)
        else:
            against = folded.tags[OUT_OF_FOLD]
        old, new = paired(old, kept_scores(folded, "dev"))
        table = corrected_table(folded, old, new, against_baseline=not holder) if new else []
        lack = "its folds are too few to judge" if new else "the champion has seen its examples"
    else:
        seen = candidate.seen.all | (holder.seen.all if holder else set())
        table, lack = [], "it or the champion was trained or chosen on them all"
        if held_out := [example for example in examples if example.key not in seen]:
            log.info("scoring %d held-out examples", len(held_out))
            if holder:
                old, dropped = holder.defend(candidate, held_out)
            else:
                against, baseline = candidate.baseline(held_out, cache.base_finder(runtime))
                old = baseline.rows
            table = compare(old, new := candidate.evaluate(held_out).rows)
    if not table:
        cause = lack if examples else "it has none"
        return {"objections": [f"There are no held-out examples: {cause}."]}, True
    failed = failed_checks(old, new, table) + [
        f"The champion handles {name}. The candidate was not trained on {name}, "
        "and the test data has no examples of it."
        for name in sorted(dropped - {row["part"] for row in table[:-1]})
    ]
    keys = {row["key"] for row in new}
    earlier = (d["data"] for v in versions_of(version.name) for d in decisions_on(v) if "data" in d)
    data = {
        "evidence": "cross-validation" if folded else "test",
        "source": source.data or ("its run's folds" if folded else "its run's test split"),
        "digest": digest(sorted({example.key for example in examples})),
        # Keys are hashes, so the lowest are a random sample: enough to notice a real overlap.
        "sample": sorted(keys)[:20],
        "examples": len(new),
        "left_out": len(examples) - len(new),
        "uses": 1 + sum(not keys.isdisjoint(used["sample"]) for used in earlier),
    }
    return {"against": against, "table": table, "objections": failed, "data": data}, True


def _covers(test: Sequence[Any], run: Run) -> bool:
    """Whether there are test examples, and of each task where the run has tasks."""
    tasks = {row["task"] for row in kept_scores(run, "dev") if "task" in row}
    return bool(test) and all(any(example.task == task for example in test) for task in tasks)


def failed_checks(old: Rows, new: Rows, table: Sequence[dict[str, Any]]) -> list[str]:
    """Why `table`, which compares the rows, does not show a better model."""
    *parts, whole = table
    # A few passages can prove nothing, harm included, so there each question counts on its own.
    alone = compare(old, [{**row, "passage": row["key"]} for row in new])
    found = [
        f"It is clearly worse on {part['part']}."
        for part, by_question in zip(parts, alone, strict=False)
        if (by_question if part["passages"] < FEWEST_PASSAGES else part)["gain"]["verdict"]
        == "worse"
    ]
    if whole["passages"] < FEWEST_PASSAGES:
        return [
            f"The data is too small: a gain takes {FEWEST_PASSAGES} passages or texts to show.",
            *found,
        ]
    if (verdict := whole["gain"]["verdict"]) != "better":
        return [f"It is not clearly better overall ({verdict}).", *found]
    if (silence := over_silence(new)) and silence["gain"]["verdict"] != "better":
        found.append(f"It is not clearly better than never answering ({silence['old']:.2f} F1).")
    return found
