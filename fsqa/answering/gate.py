"""The learned gate: a linear classifier that tells a question's domain from its text."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from fsqa.answering.spans import Floats
from fsqa.data.examples import Example

_BUCKETS = 2**15
FEATURES = 2 * _BUCKETS + 1
_TOKEN = re.compile(r"\w+|[^\w\s]")

# A sparse row: its columns, and their values.
Row = tuple[NDArray[np.int64], NDArray[np.float64]]


@dataclass(frozen=True)
class LearnedGate:
    domains: list[str]
    # [FEATURES, domains] and [domains].
    weights: Floats
    bias: Floats

    def probabilities(self, examples: Sequence[Example]) -> NDArray[np.float64]:
        """[examples, domains]."""
        logits = np.array([values @ self.weights[at] for at, values in features(examples)])
        odds = np.exp((logits := logits + self.bias) - logits.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)


def features(examples: Sequence[Example]) -> list[Row]:
    """Hashed words and marks of the passage and the question, and the passage's length.

    A saved gate depends on these exactly.
    """
    hashed, rows = cache(_hashed), []
    for example in examples:
        (words, counts), (asked, uses) = hashed(example.context), hashed(example.question)
        length = np.log1p(len(example.context)) - 6
        columns = np.r_[words, _BUCKETS + asked, FEATURES - 1]
        rows.append((columns, np.r_[counts, 0.5 * uses, 0.3 * length]))
    return rows


def _hashed(text: str) -> Row:
    """The counts in each bucket, scaled to a length of 1."""
    import mmh3  # Only questions without a domain need it.

    counts: Counter[int] = Counter()
    for token, count in Counter(_TOKEN.findall(text.lower())).items():
        counts[abs(mmh3.hash(token.encode(errors="replace"))) % _BUCKETS] += count
    values = np.array(list(counts.values()), float)
    return np.array(list(counts), np.int64), values / (np.linalg.norm(values) or 1)
