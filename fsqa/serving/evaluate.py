"""Loading a model, and scoring it. Neither makes a run."""

import logging
from pathlib import Path
from typing import Any, get_args

import torch

from fsqa.engine.devices import choose_runtime
from fsqa.errors import require_known
from fsqa.models import Model
from fsqa.models.cache import ModelCache
from fsqa.params import FileOptions, Gate, Hardware

log = logging.getLogger(__name__)


def load_model(
    model: str | Path,
    gate: Gate | None = None,
    *,
    abstain: bool | None = None,
    device: str | None = None,
    precision: str | None = None,
) -> Model:
    """Loads a Hub id, a folder, a run id or models:/NAME@ALIAS, to call its `predict` many times.

    `gate` overrides a mixture's own. With `abstain` a reader may give no answer even if it has no
    fitted threshold, and with False it always answers.
    """
    require_known("gate", gate or "auto", get_args(Gate))
    runtime = choose_runtime(Hardware.parse({"device": device, "precision": precision}))
    # Each question is read once, so a trunk cache would only take memory.
    with torch.random.fork_rng(devices=[]):
        return ModelCache(memory_share=0).model(str(model), runtime).configured(gate, abstain)


def evaluate(
    model: str | Path,
    data: str | Path,
    *,
    split: str | None = None,
    gate: Gate | None = None,
    abstain: bool | None = None,
    encoding: str | None = None,
    columns: str | None = None,
    device: str | None = None,
    precision: str | None = None,
) -> dict[str, Any]:
    """Scores a model on labelled files, or for a multitask model on a tasks file's `split`.

    Examples that the model was trained on are left out, unless there are no others. `trained_on`
    and `chosen_on` count the scored ones that are not held out. Unless `abstain` is given, a reader
    that fsqa did not train uses its own no-answer rule in domains with unanswerable questions.
    """
    files = FileOptions.parse({"encoding": encoding, "columns": columns})
    loaded = load_model(model, gate, abstain=abstain, device=device, precision=precision)
    examples = loaded.read_labelled(str(data), [split] if split else ["dev", "test"], files)
    fresh = [example for example in examples if example.key not in loaded.seen.trained]
    scored = fresh or examples
    if left_out := len(examples) - len(scored):
        log.warning("examples not scored, as the model was trained on them: %d", left_out)
    seen = {
        "trained_on": 0 if fresh else len(scored),
        "chosen_on": sum(example.key in loaded.seen.chosen for example in fresh),
    }
    counts = {"count": len(scored), "left_out": left_out, "held_out": not any(seen.values())}
    return counts | seen | {"metrics": loaded.evaluate(scored).metrics}
