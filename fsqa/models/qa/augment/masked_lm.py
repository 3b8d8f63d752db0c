"""Asking a masked language model for other words."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModelForMaskedLM
from transformers.modeling_outputs import BaseModelOutputWithPoolingAndCrossAttentions

from fsqa.answering.tokens import Encoded, Tokens
from fsqa.engine.devices import Runtime
from fsqa.engine.encoder import wrap_encoder
from fsqa.engine.network import Network
from fsqa.engine.packing import Pack
from fsqa.engine.pretrained import Pretrained, load_pretrained, load_tokenizer
from fsqa.engine.stock import require_stock_outputs
from fsqa.errors import InputError
from fsqa.models.qa.augment.guards import is_plain_word, replaceable_words

TOP_PREDICTIONS = 3
# A long text is read in equal pieces of at most this many tokens.
_PIECE_TOKENS = 256


class Candidate(NamedTuple):
    """`word` could stand at `text[start:end]`."""

    start: int
    end: int
    word: str
    probability: float
    cosine: float


class _PassThrough(nn.Module):
    """Stands in for a masked LM's encoder, which leaves its head, however that is built."""

    def forward(self, *_: Any, inputs_embeds: Tensor, **__: Any) -> Any:
        return BaseModelOutputWithPoolingAndCrossAttentions(last_hidden_state=inputs_embeds)


class MaskedLm(Network):
    def __init__(self, pretrained: Pretrained, runtime: Runtime) -> None:
        model, has_head = load_pretrained(AutoModelForMaskedLM, pretrained)
        if not has_head:
            raise InputError(f"augment_model: {pretrained.source} is not a masked language model")
        self.tokenizer = load_tokenizer(pretrained)
        self.mask_id: int = self.tokenizer.pretrained.mask_token_id
        require_stock_outputs(
            pretrained.source, model.base_model, self.tokenizer, lambda out: out.last_hidden_state
        )
        encoder = wrap_encoder(model.base_model, runtime)
        setattr(model, model.base_model_prefix, _PassThrough())
        super().__init__(nn.ModuleList([encoder.model, model]), encoder, model)

    def top(self, hidden: Tensor, pack: Pack) -> Tensor:
        """[masks, vocabulary]: the head runs at the masked positions only."""
        ids = np.concatenate([sequence.ids for sequence in pack.sequences[: pack.count]])
        masked = self.encoder.top(hidden, pack, pack.tensor(np.flatnonzero(ids == self.mask_id)))
        with self.encoder.runtime.autocast():
            return self.head(inputs_embeds=masked[None]).logits[0].float()

    def candidates(self, texts: Sequence[str], passes: int) -> dict[str, list[Candidate]]:
        """For each replaceable word, the top predictions that are other plain words."""
        encoded = self.tokenizer.encode(texts)
        inputs = [
            (text, sequence, masked)
            for text, tokens in encoded.items()
            for sequence, masked in self._masked_inputs(text, tokens, passes)
        ]
        vectors = self.encoder.model.get_input_embeddings().weight
        found: dict[str, list[Candidate]] = {text: [] for text in encoded}
        for indices, logits in self.infer([item[1] for item in inputs], "proposing words"):
            places = [(inputs[i][0], token) for i in indices for token in inputs[i][2]]
            probabilities, ids = logits.softmax(1).topk(TOP_PREDICTIONS)
            originals = [int(encoded[text].ids[token]) for text, token in places]
            cosines = torch.cosine_similarity(vectors[originals][:, None], vectors[ids], dim=2)
            rows = zip(places, ids.tolist(), probabilities.tolist(), cosines.tolist(), strict=True)
            for (text, token), *predictions in rows:
                start, end = _trimmed(text, *encoded[text].offsets[token].tolist())
                for guess, probability, cosine in zip(*predictions, strict=True):
                    if word := self._replacement(guess, text[start:end]):
                        found[text].append(Candidate(start, end, word, probability, cosine))
        return {text: sorted(candidates) for text, candidates in found.items()}

    def _masked_inputs(
        self, text: str, encoded: Encoded, passes: int
    ) -> list[tuple[Tokens, list[int]]]:
        """Sequences with every `passes`-th replaceable word masked, and those words' tokens."""
        words = set(replaceable_words(text))
        eligible = [
            token
            for token, (start, end) in enumerate(encoded.offsets.tolist())
            if _trimmed(text, start, end) in words
        ]
        limit = min(_PIECE_TOKENS, self.encoder.max_length - self.tokenizer.special_count(1))
        edges = np.linspace(0, len(encoded.ids), math.ceil(len(encoded.ids) / limit) + 1, dtype=int)
        inputs = []
        for low, high in pairwise(edges):
            inside = [token for token in eligible if low <= token < high]
            rounds = min(passes or len(inside), len(inside))
            for masked in (inside[offset::rounds] for offset in range(rounds)):
                ids = encoded.ids[low:high].copy()
                ids[np.array(masked) - low] = self.mask_id
                inputs.append((self.tokenizer.join(ids)[0], masked))
        return inputs

    def _replacement(self, token: int, original: str) -> str | None:
        """The token as a word in the original's letter case, if it is a whole, different word."""
        backend = self.tokenizer.backend
        word = backend.decode([token]).strip()
        if not is_plain_word(word) or word.lower() == original.lower():
            return None
        if original.istitle():
            return word.capitalize()
        whole = backend.encode(f" {word}", add_special_tokens=False).ids == [token]
        return word if whole and word.islower() else None


def _trimmed(text: str, start: int, end: int) -> tuple[int, int]:
    """Some tokenizers count the space before a word as part of it."""
    return end - len(text[start:end].lstrip()), end
