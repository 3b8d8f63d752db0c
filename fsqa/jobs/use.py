"""Scoring a model, asking it, and registering it. None of these makes a run."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from fsqa.data.examples import Example
from fsqa.data.splits import load_labelled
from fsqa.data.squad import read_questions
from fsqa.data.texts import TextExample, load_split, read_tasks, read_texts, require_labels
from fsqa.engine.devices import choose_runtime
from fsqa.errors import InputError
from fsqa.jobs.workbench import Workbench
from fsqa.multitask.model import MultitaskModel
from fsqa.params import Hardware
from fsqa.tracking.saved import Model


def load_model(model: str | Path, **hardware: str | None) -> Model:
    """`hardware` is `device` and `precision`. Load once, then call its `predict` many times."""
    # Each question is read once, so a trunk cache would only take memory.
    return Workbench(cache_share=0).model(str(model), choose_runtime(Hardware.parse(hardware)))


def evaluate(
    model: str | Path, data: str | Path, *, split: str = "dev", **hardware: str | None
) -> dict[str, Any]:
    """For a multitask model `data` is a tasks file, and `split` says which of its files to use."""
    loaded = load_model(model, **hardware)
    if isinstance(loaded, MultitaskModel):
        scores = loaded.evaluate(labelled_texts(loaded, str(data), split))
    else:
        scores = loaded.evaluate(load_labelled(str(data)).examples)
    return {"count": len(scores.rows), "metrics": scores.metrics}


def labelled_texts(model: MultitaskModel, tasks: str, use: str) -> list[TextExample]:
    examples = []
    for name, spec in read_tasks(tasks).items():
        split, labels = load_split(name, spec, use), model.head_of(name).labels
        if bool(labels) != (spec.kind == "classification"):
            raise InputError(f"{tasks}: tasks.{name}.kind: the model's task is not {spec.kind}")
        if labels:
            require_labels(split, set(labels))
        examples += split.examples
    return examples


def predict(
    model: str | Path,
    data: str | Path | None = None,
    *,
    question: str | None = None,
    context: str | None = None,
    domain: str | None = None,
    task: str | None = None,
    text: str | None = None,
    text_pair: str | None = None,
    split: str = "dev",
    **hardware: str | None,
) -> list[dict[str, Any]]:
    """For `data`, or for the one example given. `domain` overrides the data's own."""
    loaded = load_model(model, **hardware)
    asked, texts = (question, context), (text, text_pair)
    if isinstance(loaded, MultitaskModel):
        if asked != (None, None) or bool(data) == (text is not None) or not (data or task):
            raise InputError("for a multitask model give either --data, or --task and --text")
        if task:
            loaded.head_of(task)
        if not data:
            given = tuple(part for part in texts if part is not None)
            return loaded.predict([TextExample(str(task), given, id="0")])
        tasks = {n: spec for n, spec in read_tasks(str(data)).items() if task in (None, n)}
        return loaded.predict([e for n, spec in tasks.items() for e in read_texts(n, spec, split)])
    if texts != (None, None) or asked.count(None) != (2 if data else 0):
        raise InputError("for a reader give either --data, or both --question and --context")
    examples = [Example(str(question), str(context), id="0")]
    if data:
        examples = read_questions(str(data)).examples
    return loaded.predict([replace(e, domain=domain or e.domain) for e in examples])


def register_model(run_id: str, name: str) -> dict[str, Any]:
    """A new version of `name` under the alias `challenger`, standing alone with its base."""
    # Imported here so that using a folder or a Hub id does not wait for MLflow to load.
    from fsqa.tracking.models import has_model, log_model, register
    from fsqa.tracking.runs import Run

    if not has_model(run := Run(run_id)):
        log_model(run, load_model(run_id, device="cpu"))
    return {"run_id": run_id, "name": name, "version": register(run, name)}
