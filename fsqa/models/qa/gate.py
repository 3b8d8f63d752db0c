"""The learned gate: a linear classifier that tells a question's domain from its text."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from fsqa.data.examples import Example, by_domain

# An expert with less weight than this is not run.
NEGLIGIBLE = 0.1
_BUCKETS = 2**15
_EXAMPLES_PER_DOMAIN = 500


def gate_sample(examples: Sequence[Example]) -> list[Example]:
    """Enough of each domain to learn it from, evenly spaced."""
    groups = by_domain(examples).values()
    return [e for group in groups for e in group[:: -(-len(group) // _EXAMPLES_PER_DOMAIN)]]


@dataclass(frozen=True)
class LearnedGate:
    domains: list[str]
    # [features, domains] and [domains].
    weights: NDArray[np.float32]
    bias: NDArray[np.float32]

    @classmethod
    def fitted(cls, examples: Sequence[Example]) -> "LearnedGate":
        from sklearn.linear_model import LogisticRegression

        features, labels = _features(examples), [example.domain for example in examples]
        if len(set(labels)) == 1:
            zeros = np.zeros((features.shape[1], 1), np.float32)
            return cls(labels[:1], zeros, zeros[0])
        model = LogisticRegression(C=100, class_weight="balanced", max_iter=1000)
        model.fit(features, labels)
        weights, bias = model.coef_.T, model.intercept_
        if len(bias) == 1:  # Two classes get one logit, that of the second.
            weights, bias = np.column_stack([0 * weights, weights]), np.r_[0, bias]
        arrays = (np.ascontiguousarray(array, np.float32) for array in (weights, bias))
        return cls(model.classes_.tolist(), *arrays)

    def probabilities(self, examples: Sequence[Example]) -> NDArray[np.float32]:
        """[examples, domains]."""
        logits = _features(examples) @ self.weights + self.bias
        odds = np.exp(logits - logits.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)

    def save(self, path: Path) -> None:
        save_file({"weights": self.weights, "bias": self.bias}, path)

    @classmethod
    def load(cls, domains: list[str], path: Path) -> "LearnedGate":
        return cls(domains, **load_file(path))


def _features(examples: Sequence[Example]) -> Any:
    """Hashed words and marks of the passage and the question, and the passage's length.

    A saved gate depends on these exactly.
    """
    # Imported here because it takes a second, and labelled questions do not need it.
    from scipy.sparse import hstack
    from sklearn.feature_extraction.text import HashingVectorizer

    words = HashingVectorizer(
        n_features=_BUCKETS, alternate_sign=False, token_pattern=r"\w+|[^\w\s]"
    )
    rows = {text: at for at, text in enumerate(dict.fromkeys(e.context for e in examples))}
    passages = words.transform(rows)[[rows[example.context] for example in examples]]
    questions = words.transform(example.question for example in examples)
    lengths = np.log1p([[len(example.context)] for example in examples]) - 6
    return hstack([passages, 0.5 * questions, 0.3 * lengths], "csr")
