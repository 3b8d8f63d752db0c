"""Cutting a question and its passage into windows that fit the model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fsqa.data.examples import Example, Span
from fsqa.engine.packing import Tokens
from fsqa.engine.tokenizer import Tokenizer
from fsqa.params import Windowing

MAX_QUESTION_TOKENS = 64
NO_ANSWER = (0, 0)


@dataclass(frozen=True, slots=True)
class Window:
    tokens: Tokens
    # Where the passage's part begins among the tokens, and its tokens' characters in the passage.
    start: int
    offsets: NDArray[np.int32]
    # The answer's first and last token, or the window's first if it lacks part of the answer.
    label: tuple[int, int]
    # For each passage token, how many tokens on the next letter or digit is.
    to_word: NDArray[np.int32]

    def characters(self, context: str, first: int, last: int) -> Span:
        """The tokens' span in the passage, less the spaces that some tokenizers include."""
        start, end = self.offsets[first - self.start, 0], self.offsets[last - self.start, 1]
        text = context[start:end].lstrip()
        return int(end) - len(text), int(end) - len(text) + len(text.rstrip())


def cut_windows(
    examples: Sequence[Example], tokenizer: Tokenizer, settings: Windowing
) -> list[list[Window]]:
    """Each example's windows: at least one, and every token of its passage is in some."""
    questions = tokenizer.encode(example.question.strip() for example in examples)
    passages = tokenizer.encode(example.context for example in examples)
    space = settings.max_length - tokenizer.special_count(2)
    question_cap = min(MAX_QUESTION_TOKENS, (space - settings.overlap) // 2)
    to_words = {text: _to_word(text, tokens.offsets) for text, tokens in passages.items()}

    def cut(example: Example) -> list[Window]:
        question = questions[example.question.strip()].ids[:question_cap]
        passage, to_word = passages[example.context], to_words[example.context]
        answer = token_span(passage.offsets, example.spans[0]) if example.spans else None
        room, windows = space - len(question), []
        for at in range(0, max(len(passage.ids) - settings.overlap, 1), room - settings.overlap):
            tokens, start = tokenizer.join(question, passage.ids[at : at + room])
            label = NO_ANSWER
            if answer and at <= answer[0] and answer[1] < at + room:
                label = answer[0] - at + start, answer[1] - at + start
            part = slice(at, at + room)
            windows.append(Window(tokens, start, passage.offsets[part], label, to_word[part]))
        return windows

    return [cut(example) for example in examples]


def _to_word(text: str, offsets: NDArray[np.int32]) -> NDArray[np.int32]:
    """Each token's distance to the next that holds a letter or digit. All 0 if none does."""
    characters = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<U1")
    counts = np.r_[0, np.strings.isalnum(characters).cumsum()]
    words, tokens = np.flatnonzero(np.diff(counts[offsets])), np.arange(len(offsets))
    following = np.r_[words, np.iinfo(np.int32).max][words.searchsorted(tokens)]
    return (following - tokens if len(words) else 0 * tokens).astype(np.int32)


def token_span(offsets: NDArray[np.int32], span: Span) -> tuple[int, int] | None:
    """The first and last token that share a character with `span`."""
    touching = np.flatnonzero((offsets[:, 1] > span[0]) & (offsets[:, 0] < span[1]))
    return (int(touching[0]), int(touching[-1])) if len(touching) else None
