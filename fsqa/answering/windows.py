"""Cutting a question and its passage into windows that fit the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from fsqa import progress
from fsqa.answering.sentences import Sentences
from fsqa.answering.tokens import Encoded, TextEncoder, Tokens
from fsqa.data.examples import Example, Span

MAX_QUESTION_TOKENS = 64
NO_ANSWER = (0, 0)

# A window more for every question has to take in this share of the answers to be worth reading.
_RECALL_PER_WINDOW = 0.04
_MOST_WINDOWS = 5
# About what a question and the special tokens take of a window.
_QUESTION_ROOM = 48


class WindowSizes(Protocol):
    @property
    def max_length(self) -> int: ...

    @property
    def overlap(self) -> int: ...


class Passage:
    """A text's tokens, and what is worked out from them once for all of its questions."""

    def __init__(self, text: str, tokens: Encoded, breaks: Sequence[int] = ()) -> None:
        """`breaks` are the characters at which further documents begin. No answer crosses one."""
        self.text, self.ids, self.offsets, self._breaks = text, tokens.ids, tokens.offsets, breaks
        self.first_tokens = self.offsets[:, 1].searchsorted(breaks, "right")

    @cached_property
    def sentences(self) -> Sentences:
        return Sentences(self.text, self.offsets, self._breaks)

    @cached_property
    def to_word(self) -> NDArray[np.int32]:
        """Each token's distance to the next that holds a letter or digit. All 0 if none does."""
        characters = np.frombuffer(self.text.encode("utf-32-le", "surrogatepass"), "<U1")
        counts = np.r_[0, np.strings.isalnum(characters).cumsum()]
        words, tokens = np.flatnonzero(np.diff(counts[self.offsets])), np.arange(len(self.ids))
        following = np.r_[words, np.iinfo(np.int32).max][words.searchsorted(tokens)]
        return (following - tokens if len(words) else 0 * tokens).astype(np.int32)


def passages_of(examples: Sequence[Example], tokenizer: TextEncoder) -> dict[str, Passage]:
    encoded = tokenizer.encode(example.context for example in examples)
    return {text: Passage(text, tokens) for text, tokens in encoded.items()}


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
    # For each passage token, how many follow it before text that was left out.
    to_gap: NDArray[np.int64]

    def characters(self, context: str, first: int, last: int) -> Span:
        """The tokens' span in the passage, less the spaces that some tokenizers include."""
        start, end = self.offsets[first - self.start, 0], self.offsets[last - self.start, 1]
        text = context[start:end].lstrip()
        return int(end) - len(text), int(end) - len(text) + len(text.rstrip())


def cut_windows(
    examples: Sequence[Example],
    tokenizer: TextEncoder,
    settings: WindowSizes,
    budget: int | None = None,
    *,
    training: bool = False,
    passages: Mapping[str, Passage] | None = None,
) -> list[list[Window]]:
    """Each example's windows: at least one, over its whole passage or its best `budget` tokens.

    Only in `training` does an example's answer have a say in which those are.
    """
    questions = tokenizer.encode(example.question.strip() for example in examples)
    passages = passages or passages_of(examples, tokenizer)
    space = settings.max_length - tokenizer.special_count(2)
    question_cap = min(MAX_QUESTION_TOKENS, (space - settings.overlap) // 2)

    def cut(example: Example) -> list[Window]:
        question = questions[example.question.strip()].ids[:question_cap]
        passage = passages[example.context]
        answer = token_span(passage.offsets, example.spans[0]) if example.spans else None
        read = np.arange(len(passage.ids))
        if budget and len(read) > budget:
            read = passage.sentences.select(example.question, budget)
            if training and answer and not _holds(read, answer):
                read = passage.sentences.select(example.question, budget, answer)
        parted = np.diff(read) > 1
        if len(passage.first_tokens):
            parted |= np.isin(read[1:], passage.first_tokens)
        places, ends = np.arange(len(read)), np.r_[np.flatnonzero(parted), len(read) - 1]
        to_gap, room, windows = ends[ends.searchsorted(places)] - places, space - len(question), []
        for at in range(0, max(len(read) - settings.overlap, 1), room - settings.overlap):
            part = read[at : at + room]
            tokens, start = tokenizer.join(question, passage.ids[part])
            first, last = (
                part.searchsorted(answer) + start if answer and _holds(part, answer) else NO_ANSWER
            )
            label, gaps = (int(first), int(last)), to_gap[at : at + room]
            to_word = passage.to_word[part]
            windows.append(Window(tokens, start, passage.offsets[part], label, to_word, gaps))
        return windows

    return [cut(example) for example in progress.each("selecting", examples)]


def _holds(tokens: NDArray[np.int64], answer: tuple[int, int]) -> bool:
    """Whether the ascending `tokens` include all from the answer's first to its last."""
    return bool(
        tokens.searchsorted(answer[1], "right") - tokens.searchsorted(answer[0])
        > answer[1] - answer[0]
    )


def fitted_budget(
    examples: Sequence[Example], tokenizer: TextEncoder, settings: WindowSizes
) -> int:
    """The budget, in whole windows, past which reading more takes in too few more answers."""
    first = settings.max_length - min(_QUESTION_ROOM, (settings.max_length - settings.overlap) // 2)
    budgets = [first + extra * (first - settings.overlap) for extra in range(_MOST_WINDOWS)]
    answerable = [example for example in examples if example.spans]
    passages = passages_of(answerable, tokenizer)
    found = np.zeros(len(budgets))
    for example in answerable:
        offsets = passages[example.context].offsets
        if len(offsets) > first and (answer := token_span(offsets, example.spans[0])):
            index = passages[example.context].sentences
            found += [_holds(index.select(example.question, budget), answer) for budget in budgets]
    costs = _RECALL_PER_WINDOW * len(answerable) * np.arange(len(budgets))
    return budgets[int(np.argmax(found - costs))]


def token_span(offsets: NDArray[np.int32], span: Span) -> tuple[int, int] | None:
    """The first and last token that share a character with `span`."""
    touching = np.flatnonzero((offsets[:, 1] > span[0]) & (offsets[:, 0] < span[1]))
    return (int(touching[0]), int(touching[-1])) if len(touching) else None
