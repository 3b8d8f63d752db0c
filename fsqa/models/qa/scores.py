"""SQuAD's exact match and F1, from 0 to 100."""

import re
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from fsqa.answering.decoding import Answer
from fsqa.answering.sentences import UNSPACED
from fsqa.data.examples import Example, text_key
from fsqa.engine.task import Evaluation
from fsqa.stats.comparison import Rows, abstention

SCORES = ("f1", "em")

_WIDE_PUNCTUATION = "\u3001-\u3003\u3008-\u3011\u30fb\uff01-\uff0f\uff1a-\uff1f"
_PUNCTUATION = re.compile(f"[{re.escape(string.punctuation)}{_WIDE_PUNCTUATION}]")
_ARTICLES = re.compile(r"\b(a|an|the)\b")
_TOKEN = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")


def score_answer(predicted: str, answers: Iterable[str]) -> tuple[float, float]:
    """F1 and EM, each against the gold answer that suits it best."""
    guess, golds = _tokens(predicted), [_tokens(answer) for answer in answers]
    return max(_f1(guess, gold) for gold in golds), 100.0 * (guess in golds)


def _tokens(text: str) -> list[str]:
    return _TOKEN.findall(_ARTICLES.sub(" ", _PUNCTUATION.sub("", text.lower())))


def _f1(guess: list[str], gold: list[str]) -> float:
    if not guess or not gold:
        return 100.0 * (guess == gold)
    return 200 * (Counter(guess) & Counter(gold)).total() / (len(guess) + len(gold))


def score_answers(examples: Sequence[Example], answers: Sequence[Answer]) -> Evaluation:
    rows = [
        {"id": example.id, "domain": example.domain, "key": example.key}
        | {"passage": text_key(example.context)}
        | {"answer": answer.text, "start": answer.start, "end": answer.end}
        | dict(zip(SCORES, score_answer(answer.text, example.answers), strict=True))
        | {"unanswerable": example.unanswerable, "margin": answer.margin}
        | {"expected_f1": answer.expected_f1}
        for example, answer in zip(examples, answers, strict=True)
    ]
    return summarise(rows)


def summarise(rows: list[dict[str, Any]]) -> Evaluation:
    """Means over all questions, and over each domain's."""
    groups = {"": rows}
    for row in rows:
        groups.setdefault(f"{row['domain']}/", []).append(row)
    metrics = {
        prefix + name: fmean(row[name] for row in group)
        for prefix, group in groups.items()
        for name in SCORES
    }
    for prefix, group in groups.items():
        if any(row["unanswerable"] for row in group):
            metrics |= {prefix + name: value for name, value in abstention(group).items()}
    return Evaluation(metrics, rows)


def metric_names(domains: Iterable[str]) -> list[str]:
    """The keys that `summarise` always gives."""
    return [*SCORES, *(f"{domain}/{name}" for domain in domains for name in SCORES)]


def best_null_threshold(examples: Sequence[Example], answers: Sequence[Answer]) -> float:
    """The margin under which giving no answer yields the best F1."""
    return _best_threshold(score_answers(examples, answers).rows)


def _best_threshold(rows: Rows) -> float:
    gains: dict[float, float] = {}
    for row in rows:
        gains[row["margin"]] = gains.get(row["margin"], 0) + 100 * row["unanswerable"] - row["f1"]
    margins = sorted(gains)
    silenced = int(np.argmax(np.cumsum([0, *(gains[margin] for margin in margins)])))
    edges = [margins[0] - 2, *margins, margins[-1] + 2]
    return (edges[silenced] + edges[silenced + 1]) / 2


def score_with_fitted_threshold(
    examples: Sequence[Example], answers: Sequence[Answer]
) -> Evaluation:
    """Scores the answers under their best threshold, which is the metric `null_threshold`."""
    threshold = best_null_threshold(examples, answers)
    scored = score_answers(examples, [answer.or_nothing(threshold) for answer in answers])
    return Evaluation(scored.metrics | {"null_threshold": threshold}, scored.rows)


def pool_folds(folds: Sequence[Rows], *, may_abstain: bool) -> Evaluation:
    """Scores over the rows of several folds, which were answered with no threshold.

    Each fold abstains by the threshold that suits the others, so that its own labels have no say.
    """
    everything = [dict(row) for rows in folds for row in rows]
    if not may_abstain:
        return summarise(everything)
    pooled = []
    for at, rows in enumerate(folds):
        others = [row for other in (*folds[:at], *folds[at + 1 :]) for row in other]
        threshold = _best_threshold(others) if others else 0
        for row in rows:
            silent = {"answer": "", "start": 0, "end": 0}
            silent |= dict.fromkeys(SCORES, 100.0 * row["unanswerable"])
            pooled.append({**row, **silent} if row["margin"] < threshold else dict(row))
    return Evaluation(
        summarise(pooled).metrics | {"null_threshold": _best_threshold(everything)}, pooled
    )
