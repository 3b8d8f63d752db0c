"""A linear model on an encoder's frozen states, which takes no gradient step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax

from fsqa.data.texts import TextExample
from fsqa.models.multitask.heads import Head
from fsqa.models.multitask.model import MultitaskModel
from fsqa.stats.bootstrap import Floats

# Ridge penalties, in units of the states' total variance.
_PENALTIES = np.logspace(-1.5, 2.5, 9)
# A column with this many times the others' total deviation is as good as unpenalised.
_UNPENALISED = 30
# Keeps the logits finite where the classes are separable.
_SHRINKAGE = 0.01


@dataclass(frozen=True)
class Probe:
    head: Head
    # [head's width, hidden] and [head's width].
    weight: Floats
    bias: Floats
    # The head's loss on each training example when that one is left out, on average.
    loss: float


def readings(head: Head, pairs: str | None, earlier: Head | None) -> list[Head]:
    """The head in each way of reading its texts that `pairs` allows, or else as it was earlier."""
    unset = [bool(earlier and earlier.apart)]
    ways = {"joined": [False], "apart": [True], "auto": [False, True]}.get(pairs or "", unset)
    return [replace(head, apart=apart) for apart in ways] if head.texts == 2 else [head]


def start_from(model: MultitaskModel, probes: Sequence[Probe]) -> None:
    parts = {name: [getattr(probe, name) for probe in probes] for name in ("weight", "bias")}
    model.linear.load_state_dict({k: torch.from_numpy(np.concatenate(v)) for k, v in parts.items()})


def fit_probe(head: Head, states: Floats, examples: Sequence[TextExample]) -> Probe:
    """Ridge regression on the labels or on each class, with its penalty chosen by leave-one-out."""
    targets = np.array([head.target(example.label) for example in examples])
    wanted = np.eye(head.width)[targets.astype(int)] if head.labels else targets[:, None]
    # A twin that stayed in would give away the label of the example that is left out.
    keys = [example.unordered_key for example in examples]
    states, wanted = (
        pd.DataFrame(rows, keys).groupby(level=0).mean().to_numpy() for rows in (states, wanted)
    )
    weight, left_out = _ridge(states, wanted, with_sum=head.apart)
    if head.labels:
        mixing, offset, loss = _to_logits(head, left_out, wanted)
        weight = mixing @ weight
    else:
        offset, loss = wanted.mean(0), float(((left_out + wanted.mean() - wanted) ** 2).mean())
    return Probe(head, weight, offset - weight @ states.mean(0), loss)


def _ridge(states: Floats, wanted: Floats, *, with_sum: bool) -> tuple[Floats, Floats]:
    """The weights, and each example's prediction from the others, less the mean of `wanted`.

    The states of a pair that is read apart sum to its cosine, which `with_sum` takes in full.
    """
    from sklearn.linear_model import Ridge, RidgeCV  # Half a second, which readers are spared.

    centred = states - states.mean(0)
    if not (deviation := np.sqrt(centred.var(0).sum())):
        return np.zeros((wanted.shape[1], states.shape[1])), np.zeros_like(wanted)
    scale = _UNPENALISED / (centred.sum(1).std() or 1) if with_sum else 0
    features = np.column_stack([centred / deviation, scale * centred.sum(1)])
    search = RidgeCV(_PENALTIES, scoring="neg_mean_squared_error", store_cv_results=True)
    predictions = search.fit(features, wanted).cv_results_.reshape(*wanted.shape, -1)
    errors = ((predictions - wanted[..., None]) ** 2).sum(1)
    # The cosine is good already, and is departed from only on clear evidence.
    chosen = _strongest_within_an_error(errors) if with_sum else errors.mean(0).argmin()
    found = Ridge(_PENALTIES[chosen]).fit(features, wanted).coef_.reshape(wanted.shape[1], -1)
    left_out = predictions[..., chosen]
    # Leaving an example out moves the mean away from it, which would read as a negative signal.
    others_mean = (wanted.sum(0) - wanted) / (len(wanted) - 1)
    return found[:, :-1] / deviation + scale * found[:, -1:], left_out - others_mean


def _strongest_within_an_error(errors: Floats) -> int:
    """The last column of [examples, penalties] that is within a standard error of the best."""
    excess = errors - errors[:, [errors.mean(0).argmin()]]
    return int(np.flatnonzero(excess.mean(0) <= excess.std(0) / np.sqrt(len(errors)))[-1])


def _to_logits(head: Head, left_out: Floats, classes: Floats) -> tuple[Floats, Floats, float]:
    """The matrix and offset that take ridge outputs r to the likeliest logits, and their loss.

    logits = a r + log(share) + b k (k . r) - c k^2, where k are the labels as standard scores if
    they are numbers. Those terms let the grades of a scale learn from their neighbours.
    """
    shares = (classes.sum(0) + 0.5) / (len(classes) + 0.5 * head.width)
    grades = np.zeros(head.width)
    if head.width > 2 and not any(isinstance(label, str) for label in head.labels):
        grades = np.array(head.labels, float) - shares @ np.array(head.labels, float)
        grades /= np.sqrt(shares @ grades**2)

    def mapping(values: Floats) -> tuple[Floats, Floats]:
        a, b, c = values
        mixing = a * np.eye(head.width) + b * np.outer(grades, grades)
        return mixing, np.log(shares) - c * grades**2

    def loss(values: Floats) -> float:
        mixing, offset = mapping(values)
        return -(log_softmax(left_out @ mixing + offset, 1) * classes).sum()

    best = minimize(
        lambda values: loss(values) + _SHRINKAGE * values @ values,
        [1, 0, 0],
        bounds=[(0, None), (0, None), (None, None)],
    ).x
    return *mapping(best), loss(best) / len(classes)
