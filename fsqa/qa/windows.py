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

    def characters(self, context: str, first: int, last: int) -> Span:
        """Without spaces at the edges, which some tokenizers count as part of a word."""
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

    def cut(example: Example) -> list[Window]:
        question = questions[example.question.strip()].ids[:question_cap]
        passage = passages[example.context]
        answer = token_span(passage.offsets, example.spans[0]) if example.spans else None
        room, windows = space - len(question), []
        for at in range(0, max(len(passage.ids) - settings.overlap, 1), room - settings.overlap):
            tokens, start = tokenizer.join(question, passage.ids[at : at + room])
            label = NO_ANSWER
            if answer and at <= answer[0] and answer[1] < at + room:
                label = answer[0] - at + start, answer[1] - at + start
            windows.append(Window(tokens, start, passage.offsets[at : at + room], label))
        return windows

    return [cut(example) for example in examples]


def token_span(offsets: NDArray[np.int32], span: Span) -> tuple[int, int] | None:
    """The first and last token that share a character with `span`."""
    touching = np.flatnonzero((offsets[:, 1] > span[0]) & (offsets[:, 0] < span[1]))
    return (int(touching[0]), int(touching[-1])) if len(touching) else None
