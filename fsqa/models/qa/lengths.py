"""What a domain's training answers say about the length of its answers."""

import math
from collections.abc import Sequence

import numpy as np

from fsqa.answering.decoding import FLAT, Prior
from fsqa.answering.windows import token_span
from fsqa.data.examples import Example
from fsqa.engine.tokenizer import Tokenizer

# In log(tokens), so that 10 is as near to 15 as 2 is to 3.
_BANDWIDTH = 0.4
# In answers: a length that none had is unlikely, and not impossible.
_FLOOR = 0.02


def answer_lengths(examples: Sequence[Example], tokenizer: Tokenizer) -> list[int]:
    """Each training answer's length in tokens."""
    passages = tokenizer.encode(example.context for example in examples)
    spans = (token_span(passages[e.context].offsets, e.spans[0]) for e in examples if e.spans)
    return [last - first + 1 for first, last in filter(None, spans)]


def usual_limit(lengths: Sequence[int]) -> int:
    """Tokens enough for 99% of the answers, and never under the default."""
    return max(len(FLAT), math.ceil(np.quantile(lengths or [0], 0.99)))


def fitted_prior(lengths: Sequence[int], limit: int, *, short: bool = False) -> Prior:
    """log(p(n) / max p) for n up to `limit`, with p a kernel estimate of the density of log n.

    `short` takes the density of n itself, which is that divided by n, at half the weight. Where
    answers vary widely in length, that peaks at the shortest.
    """
    n = np.arange(1, limit + 1)
    seen, counts = np.unique(lengths, return_counts=True)
    near = np.exp(-0.5 * (np.log(n[:, None] / seen) / _BANDWIDTH) ** 2) @ counts
    density, weight = (near / n + _FLOOR, 0.5) if short else (near + _FLOOR, 1)
    return tuple((weight * np.log(density / density.max())).round(4).tolist())


def up_to(prior: Prior, limit: int) -> Prior:
    """The prior cut to `limit`, or carried on to it with its last value."""
    return (prior + prior[-1:] * limit)[:limit]
