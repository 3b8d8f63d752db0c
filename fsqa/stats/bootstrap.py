"""Scores under resampling. Questions on one passage are alike, so passages are what is drawn."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

CONFIDENCE = 0.9
_RESAMPLES = 1000
_AT_ONCE = 100

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float
    # Degrees of freedom. With none, the interval is not known.
    freedom: float

    def described(self, bounds: Sequence[float] | None = None) -> dict[str, Any]:
        """The value and its Student's t interval: percentiles are too narrow for few passages.

        A score with `bounds` has its interval widened to Wilson's, which leans away from them.
        """
        least, most = bounds or (-math.inf, math.inf)
        value = min(max(self.value, least), most)
        if self.freedom <= 0 or not math.isfinite(self.error):
            return {"value": value, "low": None, "high": None}
        t = float(stdtrit(max(self.freedom, 1), (1 + CONFIDENCE) / 2))
        ends = [value - t * self.error, value + t * self.error]
        if bounds:
            share, error = (value - least) / (most - least), self.error / (most - least)
            # The trials that would give this error, and at worst one for each passage.
            count = max(share * (1 - share) / error**2 if error else 0, self.freedom + 1)
            ends += [least + (most - least) * end for end in _wilson(share, count, t)]
        return {"value": value, "low": max(min(ends), least), "high": min(max(ends), most)}


def _wilson(p: float, n: float, t: float) -> tuple[float, float]:
    """The two solutions x of (x - p)^2 = t^2 x (1 - x) / n."""
    centre, margin = p + t * t / (2 * n), t * math.sqrt(p * (1 - p) / n + (t / (2 * n)) ** 2)
    return (centre - margin) / (1 + t * t / n), (centre + margin) / (1 + t * t / n)


def weighted_mean(estimates: Sequence[Estimate], weights: Sequence[float]) -> Estimate:
    """Of independent estimates, with Welch and Satterthwaite's degrees of freedom."""
    shares = np.array(weights) / sum(weights)
    values, errors, freedoms = np.array([(e.value, e.error, e.freedom) for e in estimates]).T
    variances, freedom = (shares * errors) ** 2, freedoms.min()
    if freedom > 0 and variances.any():
        freedom = variances.sum() ** 2 / (variances**2 / freedoms).sum()
    return Estimate(float(shares @ values), math.sqrt(variances.sum()), float(freedom))


class Scores:
    """Several models on the same examples, kept as sums per passage.

    `values` is [models, examples]. A model's score is their mean or, given `labels`, their
    Pearson correlation with those. A mean is of values from 0 to `scale`.
    """

    def __init__(
        self,
        values: ArrayLike,
        passages: Sequence[Any],
        labels: ArrayLike | None = None,
        scale: float = 100,
    ) -> None:
        self.bounds = (0, scale) if labels is None else (-1, 1)
        _, groups, self.sizes = np.unique(passages, return_inverse=True, return_counts=True)
        x = np.asarray(values, float)
        terms = [x]
        if labels is not None:
            x = x - x.mean(1, keepdims=True)
            y = np.broadcast_to(np.asarray(labels, float), x.shape)
            y = y - y.mean()
            terms = [x, y, x * x, y * y, x * y]
        self._sums = np.array([[np.bincount(groups, row) for row in term] for term in terms])

    def under(self, weights: Floats) -> Floats:
        """[resamples, models], from each passage's weight [resamples, passages]. NaN for none."""
        with np.errstate(invalid="ignore", divide="ignore"):
            means = weights @ self._sums.transpose(0, 2, 1) / (weights @ self.sizes)[:, None]
            if len(means) == 1:
                return means[0]
            x, y, xx, yy, xy = means
            flat = (xx - x * x <= 1e-12 * xx) | (yy - y * y <= 1e-12 * yy)
            return np.where(flat, 0.0, (xy - x * y) / np.sqrt((xx - x * x) * (yy - y * y)))

    def plain(self) -> Floats:
        return self.under(np.ones((1, len(self.sizes))))[0]

    def resamples(self, seed: int) -> Iterator[Floats]:
        """How often each passage is drawn, in batches of [resamples, passages]."""
        rng, count = np.random.default_rng(seed), len(self.sizes)
        for _ in range(_RESAMPLES // _AT_ONCE):
            draws = rng.integers(count, size=(_AT_ONCE, count))
            yield np.array([np.bincount(draw, minlength=count) for draw in draws], float)

    def unseen_error(self, first: int, second: int) -> float:
        """What to add, in quadrature, to the standard error of two models' difference.

        Resampling sees no error where nearly all passages differ by one amount, though the next
        passage may not. This is the error from two such passages, and falls as more are seen.
        """
        if len(self._sums) > 1:
            return 0
        differences = ((self._sums[0, second] - self._sums[0, first]) / self.sizes).round(6)
        count, alike = len(differences), np.unique(differences, return_counts=True)[1].max()
        return float(2 * self.bounds[1] / (count + 2) * (alike / count) / (1 + count - alike))

    @property
    def freedom(self) -> float:
        """Kish's effective number of passages, less one: a few large ones count as few."""
        return float(self.sizes.sum() ** 2 / (self.sizes**2).sum() - 1)


def difference(scores: Scores, seed: int = 0) -> Estimate:
    """The second model's score less the first's, by a paired bootstrap."""
    first, second = scores.plain()
    drawn = np.concatenate([scores.under(weights) for weights in scores.resamples(seed)])
    # The bootstrap's variance is that of a population, and is too small by n / (n - 1).
    inflation = math.sqrt(1 + 1 / scores.freedom) if scores.freedom > 0 else math.inf
    error = float(np.std(drawn[:, 1] - drawn[:, 0])) * inflation
    return Estimate(
        float(second - first), math.hypot(error, scores.unseen_error(0, 1)), scores.freedom
    )
