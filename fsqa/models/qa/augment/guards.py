"""Which words may be replaced without changing what is asked or answered. The lists are English."""

import re
from collections.abc import Iterator

from fsqa.data.examples import Example, Span

_NEGATIONS = "no not never none nor neither nothing nobody nowhere cannot without hardly except"
_QUESTION_WORDS = "who whom whose what which when where why how whether many much"
_NUMBERS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
fifteen sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety
hundred thousand million billion trillion dozen hundreds thousands millions billions dozens half
quarter once twice first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth
thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth last"""
_CALENDAR = """january february march april may june july august september october november december
monday tuesday wednesday thursday friday saturday sunday spring summer autumn winter
minute minutes hour hours day days week weeks month months year years"""
# A masked LM cannot tell these from their counterparts, and their embeddings are near twins.
_COUNTERPARTS = """north south east west northern southern eastern western northeast northwest
southeast southwest northeastern northwestern southeastern southwestern left right upper lower
he she him her his hers himself herself man woman men women boy girl boys girls male female
father mother son daughter sons daughters brother sister brothers sisters husband wife uncle aunt
before after more less most least older younger above below"""
_STUMPS = "isn wasn aren weren don doesn didn hasn haven hadn couldn wouldn shouldn ll ve re"

PROTECTED = frozenset(
    f"{_NEGATIONS} {_QUESTION_WORDS} {_NUMBERS} {_CALENDAR} {_COUNTERPARTS} {_STUMPS}".split()
)
_FUNCTION_WORDS = """a an the this that these those some any each every of in on at to for from by
with into onto about as than and or but so if because while although though also then there it its
they them their we our you your is are was were be been being has have had do does did can could
will would shall should might must"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())

_LETTERS = re.compile(r"[^\W\d_]+")
# Not part of a contraction ("wasn't", "was n't"), a compound, an abbreviation or an address.
_JOINERS = "\\w'\u2019\\-&@/"
_WHOLE_WORD = re.compile(rf"(?<![{_JOINERS}.])[^\W\d_]+(?![{_JOINERS}]|\.\w| n['\u2019]t)")
_SENTENCE_START = re.compile(r"(^|[.!?])[\s\"\u201c]*$")


def is_plain_word(word: str) -> bool:
    """Whether a word may be taken out or put in at all."""
    return word.isalpha() and word.lower() not in PROTECTED and (len(word) > 1 or word in "aA")


def replaceable_words(text: str) -> Iterator[Span]:
    """The words that pass every guard that does not depend on the question."""
    # Without capitals there is no telling a name from any other content word.
    marks_names = text != text.lower()
    for match in _WHOLE_WORD.finditer(text):
        word, (start, end) = match.group(), match.span()
        before, after = text[max(start - 40, 0) : start], text[end : end + 40].lstrip()
        if not is_plain_word(word):
            continue
        if word.islower():
            previous = before.split()[-1] if before.strip() else ""
            inside_name = previous[:1].isupper() and after[:1].isupper()
            allowed = not inside_name and (marks_names or word in FUNCTION_WORDS)
        else:
            opens = word.istitle() and _SENTENCE_START.search(before) and after[:1].islower()
            allowed = bool(opens) and word.lower() in FUNCTION_WORDS
        if allowed:
            yield start, end


def content_words(text: str) -> set[str]:
    return set(_LETTERS.findall(text.lower())) - FUNCTION_WORDS


def answer_places(example: Example) -> list[Span]:
    """The labelled spans, and wherever else the passage repeats an answer."""
    return [
        *example.spans,
        *(
            match.span()
            for answer in filter(None, example.answers)
            for match in re.finditer(re.escape(answer), example.context)
        ),
    ]
