"""Text to token ids with offsets, and ids to a model's input sequence."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from transformers import PreTrainedTokenizerBase

from fsqa.engine.packing import Tokens
from fsqa.errors import InputError

_TEXTS_PER_CALL = 1024
_MOST_UNREADABLE = 0.3


@dataclass(frozen=True, slots=True)
class Encoded:
    ids: NDArray[np.int32]
    # [tokens, 2]: each token's characters in the text, end exclusive.
    offsets: NDArray[np.int32]


class Tokenizer:
    def __init__(self, pretrained: PreTrainedTokenizerBase) -> None:
        if not hasattr(pretrained, "backend_tokenizer"):
            raise ValueError("its tokenizer gives no character offsets")
        self.pretrained = pretrained
        self.backend = copy.deepcopy(pretrained.backend_tokenizer)
        self.backend.no_truncation()
        self.backend.no_padding()
        # A "[SEP]" in the user's text is text.
        self.backend.encode_special_tokens = True
        # transformers makes up an empty vocabulary for a folder that has no tokenizer files.
        if self.backend.get_vocab_size() <= len(pretrained.all_special_ids):
            raise ValueError("it has no tokenizer files")
        self._layouts = {count: self._layout(count) for count in (1, 2)}

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def encode(self, texts: Iterable[str]) -> dict[str, Encoded]:
        """Each distinct text's tokens, without special ones."""
        distinct, encoded = list(dict.fromkeys(texts)), {}
        for at in range(0, len(distinct), _TEXTS_PER_CALL):
            chunk = distinct[at : at + _TEXTS_PER_CALL]
            results = self.backend.encode_batch(chunk, add_special_tokens=False)
            for text, result in zip(chunk, results, strict=True):
                offsets = np.array(result.offsets, np.int32).reshape(-1, 2)
                encoded[text] = Encoded(np.array(result.ids, np.int32), offsets)
        return encoded

    def require_readable(self, texts: Iterable[tuple[str, str]]) -> None:
        """Refuses text in a script that the vocabulary lacks. Takes (domain or task, text)."""
        groups: dict[str, list[str]] = {}
        for name, text in texts:
            groups.setdefault(name, []).append(text)
        for name, group in groups.items():
            if (share := self._unreadable_share(group)) > _MOST_UNREADABLE:
                raise InputError(
                    f"the model's vocabulary lacks {share:.0%} of the text of {name!r}; "
                    "use a multilingual model, such as deepset/xlm-roberta-base-squad2"
                )

    def _unreadable_share(self, texts: Sequence[str]) -> float:
        """The share of a sample's tokens that are unknown, or only a byte of a character."""
        sample = (text[:2000] for text in texts[:: len(texts) // 200 + 1] if not text.isascii())
        unknown, unreadable, total = self.pretrained.unk_token_id, 0, 0
        for encoded in self.encode(sample).values():
            pieces = np.r_[False, encoded.offsets[1:, 0] < encoded.offsets[:-1, 1]]
            unreadable += int(((encoded.ids == unknown) | pieces[: len(encoded.ids)]).sum())
            total += len(encoded.ids)
        return unreadable / max(total, 1) * fmean(not text.isascii() for text in texts)

    def special_count(self, parts: int) -> int:
        return sum(len(ids) for part, _, ids in self._layouts[parts] if part is None)

    def join(self, *parts: NDArray[np.int32]) -> tuple[Tokens, int]:
        """One or two texts' ids among the special tokens, and where the last text begins."""
        pieces: list[NDArray[np.int32]] = []
        types, start = [], 0
        for part, kind, special in self._layouts[len(parts)]:
            if part is not None:
                start = sum(map(len, pieces))
            pieces.append(special if part is None else parts[part])
            types.append(kind)
        lengths = [len(piece) for piece in pieces]
        return Tokens(np.concatenate(pieces), np.repeat(np.array(types, np.int8), lengths)), start

    def _layout(self, parts: int) -> list[tuple[int | None, int, NDArray[np.int32]]]:
        """Runs of (which text, or None for special tokens; type id; ids), read off a sample."""
        sample = self.backend.encode(*["a"] * parts)
        tokens = zip(sample.sequence_ids, sample.type_ids, sample.ids, strict=True)
        return [
            (part, kind, np.array([token[2] for token in run], np.int32))
            for (part, kind), run in groupby(tokens, key=lambda token: token[:2])
        ]
