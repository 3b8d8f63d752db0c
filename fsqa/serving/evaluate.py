"""Loading a model, and scoring it. Neither makes a run."""

import logging
from pathlib import Path
from typing import Any, get_args

import torch

from fsqa.data.files import list_files, require_replaceable
from fsqa.data.tables import Data, as_files
from fsqa.data.writers import choose_format, holds_outcomes, write_predictions
from fsqa.engine.devices import choose_runtime
from fsqa.errors import require_known
from fsqa.folders import written_whole
from fsqa.models import Model
from fsqa.models.cache import ModelCache
from fsqa.params import FileOptions, Gate, Hardware
from fsqa.stats.thresholds import thresholds

log = logging.getLogger(__name__)


def open_model(
    model: str | Path,
    gate: Gate | None = None,
    *,
    abstain: bool | None = None,
    device: str | None = None,
    precision: str | None = None,
) -> Model:
    require_known("gate", gate or "auto", get_args(Gate))
    runtime = choose_runtime(Hardware.parse({"device": device, "precision": precision}))
    # Each question is read once, so a trunk cache would only take memory.
    with torch.random.fork_rng(devices=[]):
        return ModelCache(memory_share=0).model(str(model), runtime).configured(gate, abstain)


def evaluate(
    model: str | Path,
    data: Data,
    *,
    output: str | Path | None = None,
    task: str | None = None,
    split: str | None = None,
    gate: Gate | None = None,
    abstain: bool | None = None,
    encoding: str | None = None,
    columns: str | None = None,
    no_answer: str | None = None,
    device: str | None = None,
    precision: str | None = None,
) -> dict[str, Any]:
    """Scores a model on labelled data: files, a table in memory, or a tasks file's `split`.

    Examples that the model was trained on are left out, unless there are no others. `trained_on`
    and `chosen_on` count the scored ones that are not held out. Unless `abstain` is given, a reader
    that fsqa did not train uses its own no-answer rule in domains with unanswerable questions.
    `thresholds` has the score at each `min_confidence`, and the file `output` each example's.
    """
    files = FileOptions.parse({"encoding": encoding, "columns": columns, "no_answer": no_answer})
    with as_files(data) as paths:
        if output:
            kind = choose_format(Path(output), None)
            target = require_replaceable(output, holds_outcomes, list_files(paths))
        loaded = open_model(model, gate, abstain=abstain, device=device, precision=precision)
        examples = loaded.read_labelled(paths, [split] if split else ["dev", "test"], files, task)
    fresh = [example for example in examples if example.key not in loaded.seen.trained]
    scored = fresh or examples
    if left_out := len(examples) - len(scored):
        log.warning("examples not scored, as the model was trained on them: %d", left_out)
    seen = {
        "trained_on": 0 if fresh else len(scored),
        "chosen_on": sum(example.key in loaded.seen.chosen for example in fresh),
    }
    counts = {"count": len(scored), "left_out": left_out, "held_out": not any(seen.values())}
    found = loaded.evaluate(scored)
    if output:
        with written_whole(target) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            write_predictions(map(loaded.outcome, scored, found.rows, strict=True), kind, file)
    return counts | seen | {"metrics": found.metrics, "thresholds": thresholds(found.rows)}
