"""Confidence: a model's own figures, mapped by logistic regression to the score that it earns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fsqa.answering.decoding import Answer

Weights = Sequence[float]

# How far, in logits, a fit may be expected to move the intercept, and any other weight.
_INTERCEPT_SPREAD, _SLOPE_SPREAD = 1.5, 0.35
_MARGIN_UNIT = 5


def logit(p: float, least: float = 0.01) -> float:
    p = min(max(p, least), 1 - least)
    return math.log(p / (1 - p))


def logistic(weights: Weights, features: Sequence[float]) -> float:
    """1 / (1 + exp(-z)), for z = weights . (1, *features)."""
    z = sum(w * x for w, x in zip(weights, (1, *features), strict=True))
    return (1 + math.tanh(z / 2)) / 2


def fitted_weights(
    features: Sequence[Sequence[float]], scores: Sequence[float], start: Weights
) -> tuple[float, ...]:
    """The weights of least cross-entropy against scores from 0 to 1, under a normal prior.

    The prior is centred on `start`, so a few examples cannot move them far. No slope is negative.
    """
    from scipy.optimize import minimize
    from scipy.special import expit

    if not scores:
        return tuple(start)
    x, y = np.column_stack([np.ones(len(scores)), features]), np.array(scores)
    spread = np.array([_INTERCEPT_SPREAD] + [_SLOPE_SPREAD] * (len(start) - 1))

    def loss(weights: Any) -> tuple[float, Any]:
        z, moved = x @ weights, (weights - start) / spread
        value = (np.logaddexp(0, z) - y * z).sum() + moved @ moved / 2
        return value, x.T @ (expit(z) - y) + moved / spread

    bounds = [(None, None)] + [(0, None)] * (len(start) - 1)
    return tuple(minimize(loss, start, jac=True, bounds=bounds).x.round(4).tolist())


@dataclass(frozen=True)
class Calibration:
    """A reader's, for one domain. The defaults are for one that has none of its own."""

    # Of an answer's expected F1 and its margin over "no answer". On its own, a SQuAD reader's
    # expected F1 is too high and too extreme in other domains, by about this much.
    answered: Weights = (-0.35, 0.55, 0.2)
    # Of the margin of "no answer".
    blank: Weights = (0.0, 1.0)

    @classmethod
    def fitted(cls, rows: Sequence[Mapping[str, Any]]) -> Calibration:
        """From the evaluation rows of questions that the reader was not trained on."""

        def fit(part: Sequence[Mapping[str, Any]], start: Weights) -> Weights:
            figures = [_features(r["answer"], r["expected_f1"], r["margin"]) for r in part]
            return fitted_weights(figures, [row["f1"] / 100 for row in part], start)

        rows = [row for row in rows if row.get("expected_f1")]
        answered, blank = ([r for r in rows if bool(r["answer"]) == has] for has in (True, False))
        return cls(fit(answered, cls.answered), fit(blank, cls.blank))

    def confidence(self, answer: Answer) -> float:
        """An estimate of the answer's F1, from 0 to 1."""
        return self._estimate(answer.text, answer.expected_f1, answer.margin)

    def of_row(self, row: Mapping[str, Any]) -> float:
        return self._estimate(row["answer"], row["expected_f1"], row["margin"])

    def _estimate(self, text: str, expected_f1: float, margin: float) -> float:
        if not (text or expected_f1):  # There was nothing to read.
            return 0.0
        return logistic(self.answered if text else self.blank, _features(text, expected_f1, margin))


def _features(text: str, expected_f1: float, margin: float) -> list[float]:
    return [logit(expected_f1), margin / _MARGIN_UNIT] if text else [-margin / _MARGIN_UNIT]
