"""Text to token ids with offsets, and ids to a model's input sequence."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fsqa import progress

_CHARACTERS_PER_CALL = 200_000


@dataclass(frozen=True, slots=True, eq=False)
class Tokens:
    """One input sequence, special tokens included."""

    ids: NDArray[np.int32]
    types: NDArray[np.int8]

    def __len__(self) -> int:
        return len(self.ids)

    def key(self) -> bytes:
        return self.ids.tobytes() + self.types.tobytes()


@dataclass(frozen=True, slots=True)
class Encoded:
    ids: NDArray[np.int32]
    # [tokens, 2]: each token's characters in the text, end exclusive.
    offsets: NDArray[np.int32]


class TextEncoder:
    def __init__(self, backend: Any) -> None:
        """`backend` is a `tokenizers.Tokenizer`, whose settings this changes."""
        self.backend = backend
        backend.no_truncation()
        backend.no_padding()
        # A "[SEP]" in the user's text is text.
        backend.encode_special_tokens = True
        self._layouts = {count: self._layout(count) for count in (1, 2)}

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def encode(self, texts: Iterable[str]) -> dict[str, Encoded]:
        """Each distinct text's tokens, without special ones."""
        chunks: dict[int, list[str]] = {}
        size, encoded = 0, {}
        for text in dict.fromkeys(texts):
            chunks.setdefault((size := size + len(text)) // _CHARACTERS_PER_CALL, []).append(text)
        for chunk in progress.each("tokenizing", list(chunks.values())):
            results = self.backend.encode_batch(chunk, add_special_tokens=False)
            for text, result in zip(chunk, results, strict=True):
                offsets = np.array(result.offsets, np.int32).reshape(-1, 2)
                encoded[text] = Encoded(np.array(result.ids, np.int32), offsets)
        return encoded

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
