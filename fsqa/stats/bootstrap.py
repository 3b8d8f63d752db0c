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
# A search's trials, each a list of its seeds' runs, each the indices of its epochs' models.
Trials = Sequence[Sequence[Sequence[int]]]


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float
    # Degrees of freedom. With none, the interval is not known.
    freedom: float

    def described(self, least: float = -math.inf, most: float = math.inf) -> dict[str, Any]:
        """The value and its Student's t interval: percentiles are too narrow for few passages."""
        if self.freedom <= 0 or not math.isfinite(self.error):
            return {"value": self.value, "low": None, "high": None}
        margin = float(stdtrit(max(self.freedom, 1), (1 + CONFIDENCE) / 2)) * self.error
        figures = {"value": self.value, "low": self.value - margin, "high": self.value + margin}
        return {name: min(max(figure, least), most) for name, figure in figures.items()}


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
    Pearson correlation with those.
    """

    def __init__(
        self, values: ArrayLike, passages: Sequence[Any], labels: ArrayLike | None = None
    ) -> None:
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
    return Estimate(float(second - first), error, scores.freedom)


class Selection:
    """Bootstrap bias correction (Tsamardinos et al. 2018).

    A model is picked on a resample of the passages, and scored on those that were left out.
    The score is the mean over `parts`, such as tasks.
    """

    def __init__(self, parts: Sequence[Scores]) -> None:
        inside, outside = [], []
        for seed, part in enumerate(parts):
            scored = [(part.under(w), part.under(1.0 * (w == 0))) for w in part.resamples(seed)]
            inside.append(np.concatenate([pair[0] for pair in scored]))
            outside.append(np.concatenate([pair[1] for pair in scored]))
        left_some = ~np.isnan(outside).any((0, 2))
        self._inside, self._outside = np.mean(inside, 0)[left_some], np.mean(outside, 0)[left_some]
        self._freedom = min(part.freedom for part in parts)
        self._plain = np.mean([part.plain() for part in parts], 0)

    @property
    def possible(self) -> bool:
        """One passage leaves none to score on."""
        return len(self._inside) > 0

    def plain(self, model: int) -> float:
        return float(self._plain[model])

    def score(self, trials: Trials, base: int) -> Estimate:
        """What the pick is worth on new examples.

        It is `base`'s plain score plus the gain, which varies far less between resamples.
        """
        gain, error = self.gain(trials, [[[base]]]), self._error(self._picked(trials))
        error = math.hypot(error, self.plain(base) - self._outside[:, base].mean())
        return Estimate(self.plain(base) + gain.value, error, self._freedom)

    def gain(self, trials: Trials, others: Trials) -> Estimate:
        """Over the pick among `others`."""
        gains = self._picked(trials) - self._picked(others)
        return Estimate(float(gains.mean()), self._error(gains), self._freedom)

    def _picked(self, trials: Trials) -> Floats:
        """As a study picks: the best mean of seeds' best epochs, and its first seed's weights."""
        inside, rows = self._inside, np.arange(len(self._inside))
        values = [np.mean([inside[:, run].max(1) for run in trial], 0) for trial in trials]
        kept = [np.array(trial[0])[inside[:, trial[0]].argmax(1)] for trial in trials]
        return self._outside[rows, np.array(kept)[np.argmax(values, 0), rows]]

    def _error(self, scores: Floats) -> float:
        """The left-out share f = 1/e varies (1 - f) / f times as much as the whole does."""
        return float(scores.std()) / math.sqrt(math.e - 1)
