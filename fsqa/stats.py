"""How much of a search's best score is luck."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

_RESAMPLES = 2000


def corrected_score(scores: ArrayLike, passages: Sequence[str]) -> float | None:
    """What picking the best row of `scores` [candidates, examples] is worth on new examples.

    Bootstrap bias correction (Tsamardinos et al. 2018): pick on a resample of the passages,
    score on the passages left out, and average. None with a single passage.
    """
    _, groups, sizes = np.unique(passages, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return None
    totals = np.stack([np.bincount(groups, row) for row in np.asarray(scores, float)])
    chances = np.full(len(sizes), 1 / len(sizes))
    drawn = np.random.default_rng(0).multinomial(len(sizes), chances, _RESAMPLES)
    left_out = drawn == 0
    winners = (drawn @ totals.T).argmax(1)
    return float((totals[winners] * left_out).sum() / (left_out @ sizes).sum())
