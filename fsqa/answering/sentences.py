"""Choosing the sentences of a long passage that are worth reading for a question, by BM25.

A stored model's answers depend on all of this exactly.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces: a character is a word.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+")
_STOP_WORDS = """a an the of in on at to for from by with as and or is are was were be been do does
did has have had it its this that s who whom whose what which when where why how"""
_STOP = frozenset(_STOP_WORDS.split())

# BM25's usual saturation and length normalisation.
_K1, _B = 1.2, 0.75
# An answer is often beside the sentence that matches, and often near the start.
_NEIGHBOUR_SHARE = 0.35
_OPENING_BONUS = 1.0
# Text with no full stops is cut into pieces of at most this many tokens.
_LONGEST = 80


def sentence_starts(text: str) -> list[int]:
    import sentencex  # Only long passages need this and the stemmer.

    return [found["start_index"] for found in sentencex.get_sentence_boundaries("en", text)]


def terms(text: str, stemmer: Any) -> list[str]:
    return stemmer.stemWords([word for word in _WORD.findall(text.casefold()) if word not in _STOP])


class Sentences:
    """An index of one passage, whose tokens have the character `offsets`."""

    def __init__(self, text: str, offsets: NDArray[np.int32], breaks: Sequence[int] = ()) -> None:
        """`breaks` are the characters at which further documents begin, if it joins several."""
        from Stemmer import Stemmer

        starts = [
            begin + start
            for begin, end in pairwise([0, *breaks, len(text)])
            for start in sentence_starts(text[begin:end])
        ]
        firsts = offsets[:, 1].searchsorted([*starts, *breaks], "right")
        edges = [0]
        for start, end in pairwise(np.unique([0, *firsts, len(offsets)]).tolist()):
            pieces = -((start - end) // _LONGEST)
            edges += [start + (end - start) * piece // pieces for piece in range(1, pieces + 1)]
        # Each sentence's first token, and then the passage's end.
        self._edges = np.array(edges)
        self._stemmer = Stemmer("english")
        self._postings: dict[str, list[tuple[int, int]]] = {}
        lengths = []
        for at, (start, end) in enumerate(pairwise(edges)):
            found = terms(text[offsets[start, 0] : offsets[end - 1, 1]], self._stemmer)
            lengths.append(len(found))
            for term, count in Counter(found).items():
                self._postings.setdefault(term, []).append((at, count))
        self._norms = _K1 * (1 - _B + _B * np.array(lengths) / max(np.mean(lengths), 1))

    def scores(self, question: str) -> NDArray[np.float64]:
        """Each sentence's BM25, with IDF within the passage, plus its share of its neighbours'."""
        own = np.zeros(count := len(self._norms))
        for term in sorted(set(terms(question, self._stemmer)) & self._postings.keys()):
            at, counts = np.array(self._postings[term]).T
            idf = np.log(1 + (count - len(at) + 0.5) / (len(at) + 0.5))
            own[at] += idf * counts * (_K1 + 1) / (counts + self._norms[at])
        beside = np.r_[0, own[:-1]] + np.r_[own[1:], 0]
        return own + _NEIGHBOUR_SHARE * beside + _OPENING_BONUS / (1 + np.arange(count))

    def select(
        self, question: str, budget: int, answer: tuple[int, int] | None = None
    ) -> NDArray[np.int64]:
        """The tokens of the best sentences that fit the budget, in their order.

        `answer` is the first and last token of a training question's answer, which is always kept.
        """
        sizes, scores = np.diff(self._edges), self.scores(question)
        chosen = np.zeros(len(sizes), bool)
        if answer:
            first, last = self._edges.searchsorted(answer, "right") - 1
            chosen[first : last + 1] = True
        room = budget - sizes[chosen].sum()
        for at in np.argsort(-scores, kind="stable"):
            # The best sentence is read even if the budget is smaller than it.
            if not chosen[at] and (sizes[at] <= room or not chosen.any()):
                chosen[at], room = True, room - sizes[at]
            if room <= 0:
                break
        return np.flatnonzero(np.repeat(chosen, sizes))
