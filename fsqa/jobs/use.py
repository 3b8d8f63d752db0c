"""Loading a model, and scoring it. Neither makes a run."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from fsqa.data.examples import by_domain
from fsqa.data.splits import load_labelled
from fsqa.data.texts import TextExample, load_split, read_tasks, require_labels
from fsqa.engine.devices import choose_runtime
from fsqa.errors import InputError, require_known
from fsqa.jobs.survey import require_readable
from fsqa.jobs.workbench import Workbench
from fsqa.multitask.model import MultitaskModel
from fsqa.params import FileOptions, Gate, Hardware
from fsqa.qa.mixture import Mixture
from fsqa.qa.scores import score_answers
from fsqa.tracking.saved import Model

log = logging.getLogger(__name__)


def split_options(options: Mapping[str, str | None]) -> tuple[Hardware, FileOptions]:
    files = {name: value for name, value in options.items() if name in FileOptions.model_fields}
    others = {name: value for name, value in options.items() if name not in files}
    return Hardware.parse(others), FileOptions.parse(files)


def load_model(
    model: str | Path, gate: Gate | None = None, abstain: bool | None = None, **hardware: str | None
) -> Model:
    """Load once, then call its `predict` many times.

    `gate` overrides a mixture's own, and `hardware` is `device` and `precision`. With `abstain`
    a reader may give no answer even if it has no fitted threshold, and with False it never does.
    """
    require_known("gate", gate or "auto", get_args(Gate))
    # Each question is read once, so a trunk cache would only take memory.
    loaded = Workbench(cache_share=0).model(str(model), choose_runtime(Hardware.parse(hardware)))
    if not isinstance(loaded, Mixture):
        return loaded
    loaded = replace(loaded, gate=gate or loaded.gate)
    return loaded if abstain is None else loaded.abstaining(abstain)


def evaluate(
    model: str | Path,
    data: str | Path,
    *,
    split: str | None = None,
    gate: Gate | None = None,
    abstain: bool | None = None,
    **options: str | None,
) -> dict[str, Any]:
    """`options` are `device`, `precision`, `encoding` and `columns`.

    For a multitask model `data` is a tasks file, and `split` says which of its files to use.
    Examples that the model was trained on are left out, unless there are no others. `trained_on`
    and `chosen_on` count the scored examples that are not held out.

    Unless `abstain` says otherwise, a reader that fsqa did not train uses its own no-answer rule
    in the domains that have unanswerable questions.
    """
    hardware, files = split_options(options)
    loaded = load_model(model, gate, abstain, **hardware.model_dump())
    examples = labelled_examples(loaded, str(data), split, files)
    fresh = [example for example in examples if example.key not in loaded.seen.trained]
    left_out = len(examples) - len(fresh) if fresh else 0
    if left_out:
        log.warning("examples not scored, being in the model's training data: %d", left_out)
    scored = fresh or examples
    if abstain is None and isinstance(loaded, Mixture) and loaded.is_plain:
        gaps = {example.domain for example in scored if example.unanswerable}
        answers = zip(scored, loaded.answer(scored), strict=True)
        scores = score_answers(
            scored, [a.or_nothing(0) if e.domain in gaps else a for e, a in answers]
        )
    else:
        scores = loaded.evaluate(scored)
    seen = {
        "trained_on": 0 if fresh else len(scored),
        "chosen_on": sum(example.key in loaded.seen.chosen for example in fresh),
    }
    counts = {"count": len(scored), "left_out": left_out, "held_out": not any(seen.values())}
    return counts | seen | {"metrics": scores.metrics}


def labelled_examples(
    model: Model, data: str, split: str | None, files: FileOptions, prefer: str = "dev"
) -> list[Any]:
    """Without `split`, a task gives its `prefer` files if it has them, else its dev or test."""
    if isinstance(model, MultitaskModel):
        return _labelled_texts(model, data, [split] if split else [prefer, "dev", "test"])
    examples = load_labelled(data, options=files).examples
    warn_if_unreadable(model, examples)
    return examples


def warn_if_unreadable(model: Mixture, examples: list[Any]) -> None:
    passages = {name: [e.context for e in group] for name, group in by_domain(examples).items()}
    try:
        require_readable(model.base.tokenizer, passages)
    except InputError as error:
        log.warning("%s", error)


def _labelled_texts(model: MultitaskModel, tasks: str, uses: list[str]) -> list[TextExample]:
    examples = []
    for name, spec in read_tasks(tasks).items():
        use = next((use for use in uses if getattr(spec, use)), uses[0])
        split, labels = load_split(name, spec, use), model.head_of(name).labels
        if bool(labels) != (spec.kind == "classification"):
            raise InputError(f"{tasks}: tasks.{name}.kind: the model's task is not {spec.kind}")
        if labels:
            require_labels(split, set(labels))
        examples += split.examples
    return examples
