"""A pretrained model's tokenizer, and whether it can read a user's text."""

import copy
from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np
from transformers import PreTrainedTokenizerBase

from fsqa.answering.tokens import TextEncoder
from fsqa.errors import InputError

_MOST_UNREADABLE = 0.3


class Tokenizer(TextEncoder):
    def __init__(self, pretrained: PreTrainedTokenizerBase) -> None:
        if not hasattr(pretrained, "backend_tokenizer"):
            raise ValueError("its tokenizer gives no character offsets")
        # transformers makes up an empty vocabulary for a folder that has no tokenizer files.
        if pretrained.backend_tokenizer.get_vocab_size() <= len(pretrained.all_special_ids):
            raise ValueError("it has no tokenizer files")
        super().__init__(copy.deepcopy(pretrained.backend_tokenizer))
        self.pretrained = pretrained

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
