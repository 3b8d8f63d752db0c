"""The mathematics of answer spans, on a window's logits of shape [length, (start, end)]."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from fsqa.answering.windows import Window

Floats = NDArray[np.float32]


def span_sums(logits: Floats, fewest: NDArray[Any], most: NDArray[Any], prior: Floats) -> Floats:
    """[i, j - i]: start[i] + end[j] + prior[j - i], for j - i < len(prior).

    It is -inf where j is past the end, or j - i is not from `fewest[i]` to `most[i]`.
    """
    ends = np.concatenate([logits[:, 1], np.full(len(prior), -np.inf, np.float32)])
    sums = logits[:, :1] + sliding_window_view(ends, len(prior))[:-1] + prior
    extra = np.arange(len(prior))
    sums[(extra < fewest[:, None]) | (extra > most[:, None])] = -np.inf
    return sums


@dataclass(frozen=True)
class Spans:
    """Distinct spans of one passage, the likeliest first."""

    sums: Floats
    # [N, (window, first token, last token)], with the tokens counted in that window.
    places: NDArray[np.int64]
    # [N, (start, end)].
    characters: NDArray[np.int32]

    def __getitem__(self, index: Any) -> Spans:
        return Spans(self.sums[index], self.places[index], self.characters[index])

    def __len__(self) -> int:
        return len(self.sums)

    def apart_from(self, start: int, end: int) -> Spans:
        return self[(self.characters[:, 1] <= start) | (self.characters[:, 0] >= end)]


def top_spans(windows: Sequence[Window], sums: Sequence[Floats], count: int, floor: float) -> Spans:
    """Each window's `count` highest `span_sums` that are over `floor`.

    Where windows overlap, a span counts once, by the window that rates it highest.
    """
    parts = []
    for at, (window, table) in enumerate(zip(windows, sums, strict=True)):
        flat = table.ravel()
        if len(kept := np.flatnonzero(flat > floor)) > count:
            kept = np.sort(kept[np.argpartition(flat[kept], -count)[-count:]])
        first, extra = np.divmod(kept, table.shape[1])
        tokens = np.column_stack([first, first + extra])
        places = np.column_stack([np.full(len(kept), at), tokens + window.start])
        parts.append((flat[kept], places, window.offsets[tokens, [0, 1]]))
    every = Spans(*map(np.concatenate, zip(*parts, strict=True)))
    order = np.argsort(-every.sums, kind="stable")
    _, firsts = np.unique(every.characters[order] @ np.array([2**32, 1]), return_index=True)
    return every[order[np.sort(firsts)]]


def expected_f1(answers: Spans, truths: Spans) -> Floats:
    """For each a of `answers`, the sum over b of `truths` of p(b) F1(a, b).

    p is the softmax of their sums, and F1(a, b) = 2 |a and b| / (|a| + |b|), in characters.
    """
    start, end = answers.characters.T.astype(np.float32)[..., None]
    true_start, true_end = truths.characters.T.astype(np.float32)
    lengths, odds = end - start + (true_end - true_start), np.exp(truths.sums - truths.sums[0])
    # In place, since this is the largest part of decoding.
    table = np.minimum(end, true_end)
    table -= np.maximum(start, true_start)
    np.maximum(table, 0, out=table)
    table /= np.maximum(lengths, 1, out=lengths)
    table *= 2 * odds
    return table.sum(1) / odds.sum()


def log_sum_exp(values: Floats) -> Floats:
    """Over the first axis, of finite values."""
    most = values.max(0)
    return most + np.log(np.exp(values - most).sum(0))
