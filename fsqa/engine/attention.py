"""Attention that stays inside each sequence of a pack, as a transformers attention function."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from fsqa.engine.cpu_layers import dropout as drop
from fsqa.engine.packing import Pack

NAME = "fsqa_packed"

# Below this many values in a sequence's query, a call per sequence costs more than padding does.
_WORTH_A_CALL = 16384


def packed_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    pack: Pack,
    scaling: float,
    dropout: float = 0.0,
    **_: Any,
) -> tuple[Tensor, None]:
    """Takes [1, heads, T, size] and gives [1, T, heads, size]."""
    rows = [tensor.squeeze(0).transpose(0, 1) for tensor in (query, key, value)]
    if query.device.type == "cpu" and query.numel() >= _WORTH_A_CALL * len(pack.lengths):
        sequences = zip(*(row[None].split(pack.lengths, 1) for row in rows), strict=True)
        return torch.cat(
            [_attend(q, k, v, None, scaling, dropout) for q, k, v in sequences], 1
        ), None
    q, k, v = map(pack.pad, rows)
    return pack.unpad(_attend(q, k, v, pack.mask[:, None, None], scaling, dropout))[None], None


def _attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float, p: float) -> Tensor:
    """dropout(softmax(q k' * scale)) v, on [B, L, heads, size]."""
    q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
    if p and q.device.type != "cuda":  # Only CUDA has a fused kernel with dropout.
        scores = (q * scale) @ k.transpose(2, 3)
        if mask is not None:
            scores = scores.masked_fill_(~mask, -torch.inf)
        mixed = drop(scores.softmax(-1), p) @ v
    else:
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, mask, p, scale=scale)
    return mixed.transpose(1, 2)


AttentionInterface.register(NAME, packed_attention)
