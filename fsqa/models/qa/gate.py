"""Fitting the learned gate."""

from collections.abc import Sequence

import numpy as np

from fsqa.answering.gate import FEATURES, LearnedGate, features
from fsqa.data.examples import Example, by_domain

_EXAMPLES_PER_DOMAIN = 500


def gate_sample(examples: Sequence[Example]) -> list[Example]:
    """Enough of each domain to learn it from, evenly spaced."""
    groups = by_domain(examples).values()
    return [e for group in groups for e in group[:: -(-len(group) // _EXAMPLES_PER_DOMAIN)]]


def fitted_gate(examples: Sequence[Example]) -> LearnedGate:
    # Imported here because they take a second, which predicting is spared.
    from scipy.sparse import csr_array
    from sklearn.linear_model import LogisticRegression

    if len(set(labels := [example.domain for example in examples])) == 1:
        zeros = np.zeros((FEATURES, 1), np.float32)
        return LearnedGate(labels[:1], zeros, zeros[0])
    columns, values = zip(*features(examples), strict=True)
    stored = np.concatenate(values), np.concatenate(columns), np.cumsum([0, *map(len, values)])
    model = LogisticRegression(alpha=0.01, class_weight="balanced", max_iter=1000)
    model.fit(csr_array(stored, (len(examples), FEATURES)), labels)
    weights, bias = model.coef_.T, model.intercept_
    if len(bias) == 1:  # Two classes get one logit, that of the second.
        weights, bias = np.column_stack([0 * weights, weights]), np.r_[0, bias]
    arrays = (np.ascontiguousarray(array, np.float32) for array in (weights, bias))
    return LearnedGate(model.classes_.tolist(), *arrays)
