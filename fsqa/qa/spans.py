"""The mathematics of answer spans, on logits of shape [windows, length, (start, end)]."""

import torch
from torch import Tensor, nn

# The logit of a padding position: no probability, yet finite, so differences stay defined.
PADDING = -1e9


def span_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """[B]: -(log p_start(i) + log p_end(j)) / 2, for labels [B, (i, j)]."""
    return nn.functional.cross_entropy(logits, labels, reduction="none").mean(1)


def span_sums(logits: Tensor, bounds: Tensor, prior: Tensor) -> Tensor:
    """[B, i, j - i]: start[i] + end[j] + prior[j - i], for j - i < len(prior).

    `bounds` is [B, (low, high)], and a span that is not within low <= i <= j < high has -inf.
    """
    positions = torch.arange(logits.shape[1], device=logits.device)
    outside = (positions < bounds[:, :1]) | (positions >= bounds[:, 1:])
    start, end = logits.masked_fill(outside[..., None], -torch.inf).unbind(2)
    width = min(len(prior), len(positions))
    ends_from = nn.functional.pad(end, (0, width - 1), value=-torch.inf).unfold(1, width, 1)
    return start[..., None] + ends_from + prior[:width]


def best_spans(logits: Tensor, bounds: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
    """Each window's best of `span_sums` [B], and its span [B, (i, j)]."""
    band = span_sums(logits, bounds, prior)
    sums, best = band.flatten(1).max(1)
    first = best // band.shape[2]
    return sums, torch.stack([first, first + best % band.shape[2]], 1)
