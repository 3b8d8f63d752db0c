"""The mathematics of answer spans, on logits of shape [windows, length, (start, end)]."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

# The logit of a padding position: no probability, yet finite, so differences stay defined.
PADDING = -1e9


def span_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """[B]: -(log p_start(i) + log p_end(j)) / 2, for labels [B, (i, j)]."""
    return nn.functional.cross_entropy(logits, labels, reduction="none").mean(1)


def span_sums(logits: Tensor, allowed: Tensor, prior: Tensor) -> Tensor:
    """[B, i, j - i]: start[i] + end[j] + prior[j - i], for j - i < len(prior).

    `allowed` [B, L, 2] is the least and the most j - i of a span that starts at each token. Any
    other span has -inf.
    """
    start, end = logits.unbind(2)
    width = min(len(prior), logits.shape[1])
    ends_from = nn.functional.pad(end, (0, width - 1), value=-torch.inf).unfold(1, width, 1)
    extra = torch.arange(width, device=logits.device)
    refused = (extra < allowed[..., :1]) | (extra > allowed[..., 1:])
    return (start[..., None] + ends_from + prior[:width]).masked_fill_(refused, -torch.inf)


def top_spans(sums: Tensor, count: int) -> Tensor:
    """[B, count, (sum, i, j)]: each window's highest `span_sums`, best first, padded with -inf."""
    flat = nn.functional.pad(sums.flatten(1), (0, count), value=-torch.inf)
    values, indices = flat.topk(count) if count > 1 else flat.max(1, keepdim=True)
    first = indices // sums.shape[2]
    return torch.stack([values, first, first + indices % sums.shape[2]], 2)


def expected_f1(spans: NDArray[np.int32], logits: NDArray[np.float32]) -> NDArray[np.float32]:
    """For each of the character spans [N, (start, end)], sum over b of p(b) F1(span, b).

    p is the softmax of `logits`, and F1(a, b) = 2 |a and b| / (|a| + |b|).
    """
    start, end = spans.T.astype(np.float32)
    shared = (np.minimum(end[:, None], end) - np.maximum(start[:, None], start)).clip(0)
    odds, lengths = np.exp(logits - logits.max()), end - start
    return (2 * shared / (lengths[:, None] + lengths).clip(1) * odds).sum(1) / odds.sum()
