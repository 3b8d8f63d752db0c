"""Scoring a model and asking it questions. Neither makes a run."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from fsqa.data.examples import Example
from fsqa.data.splits import load_labelled
from fsqa.data.squad import read_questions
from fsqa.engine.devices import choose_runtime
from fsqa.errors import InputError
from fsqa.jobs.workbench import Workbench
from fsqa.params import Hardware
from fsqa.qa.mixture import Mixture


def load_model(model: str | Path, **hardware: str | None) -> Mixture:
    """`hardware` is `device` and `precision`. Load once, then call its `predict` many times."""
    # Each question is read once, so a trunk cache would only take memory.
    return Workbench(cache_share=0).model(str(model), choose_runtime(Hardware.parse(hardware)))


def evaluate(model: str | Path, data: str | Path, **hardware: str | None) -> dict[str, Any]:
    examples = load_labelled(str(data)).examples
    scores = load_model(model, **hardware).evaluate(examples)
    return {"count": len(examples), "metrics": scores.metrics}


def predict(
    model: str | Path,
    data: str | Path | None = None,
    *,
    question: str | None = None,
    context: str | None = None,
    domain: str | None = None,
    **hardware: str | None,
) -> list[dict[str, Any]]:
    """Answers the questions in `data`, or the one given. `domain` overrides the data's own."""
    if data and question is None and context is None:
        examples = read_questions(str(data)).examples
    elif not data and question is not None and context is not None:
        examples = [Example(question, context, id="0")]
    else:
        raise InputError("give either --data, or both --question and --context")
    if domain:
        examples = [replace(example, domain=domain) for example in examples]
    return load_model(model, **hardware).predict(examples)
