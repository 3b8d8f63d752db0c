"""Texts such as N/A, which some data sets give as the answer where there is none."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from fsqa.data.examples import Example
from fsqa.errors import InputError

# The value of `no_answer` which says that every answer is a real one.
OFF = "off"

_USUAL = re.compile(
    r"|na|none|null|nil|nan|unk(nown)?|empty|impossible|unanswerable|no(answer|ans|span|info)\w*"
    r"|(answer)?(is)?not(answer|found|avail|applic|mention|given|stated|specif|known|provided|in)\w*"
    r"|(can|could)(not|t)(be)?(answer|find|found|tell|determine)\w*|idontknow"
)
# The share of the answers from which a usual marker is suspect, and any other text.
_USUAL_SHARE, _ANY_SHARE = 0.05, 0.2


def is_marker(answer: str, no_answer: str | None) -> bool:
    return answer.strip().casefold() in (text.casefold() for text in _markers(no_answer))


def _markers(no_answer: str | None) -> list[str]:
    texts = map(str.strip, (no_answer, *no_answer.split(","))) if no_answer else ()
    return [text for text in texts if text and text != OFF]


def without_marker(example: Example, no_answer: str | None) -> Example:
    """Less a marker that was appended to its passage, which a model would learn to point at."""
    for marker in _markers(no_answer):
        if _ends_with(example.context, marker):
            kept = example.context.rstrip()[: -len(marker)].rstrip()
            if all(end <= len(kept) for _, end in example.spans):
                return replace(example, context=kept)
    return example


def _ends_with(passage: str, text: str) -> bool:
    before, end = passage.rstrip()[: -len(text)], passage.rstrip()[-len(text) :]
    return end.casefold() == text.casefold() and not before[-1:].isalnum()


def require_no_marker(source: object, examples: Sequence[Example], no_answer: str | None) -> None:
    """Refuses a common answer that is never quoted from the body of its passage."""
    labelled = [example for example in examples if example.answers]
    counts = Counter(e.answers[0].casefold() for e in labelled if not e.unanswerable)
    is_off = OFF in map(str.strip, (no_answer or "").split(","))
    for folded, count in () if is_off else _candidates(counts):
        having = [e for e in labelled if e.answers[0].casefold() == folded]
        text, share = having[0].answers[0], count / len(labelled)
        letters, passages = re.sub(r"[\W_]", "", folded), {e.context for e in labelled}
        unquoted = sum(not (e.spans and letters) or _ends_with(e.context, text) for e in having)
        is_common = share >= _USUAL_SHARE or (text.isupper() and len(letters) > 5)
        usual = _USUAL.fullmatch(letters) and is_common and 2 * unquoted > count
        absent = count > 2 and share >= _ANY_SHARE and not any(e.spans for e in having)
        # After the last sentence of every passage, and so also where the answer is another.
        appended = (
            len(passages) > 2
            and count < len(labelled)
            and all(_ends_with(p, text) for p in passages)
        )
        stops = (p.rstrip()[: -len(text)].rstrip().endswith((".", "!", "?")) for p in passages)
        appended = appended and 2 * sum(stops) > len(passages)
        if count > 1 and folded not in ("yes", "no", "maybe") and (usual or absent or appended):
            raise InputError(
                f"{source}: {count} of {len(labelled)} answers are {text!r:.60}, which seems to "
                "mark a question as unanswerable. If so, give it as the option `no_answer` "
                f"(--no-answer {text!r:.60}); if it is a real answer, give --no-answer {OFF}"
            )


def _candidates(counts: Counter[str]) -> list[tuple[str, int]]:
    usual = (item for item in counts.items() if _USUAL.fullmatch(re.sub(r"[\W_]", "", item[0])))
    return [*counts.most_common(3), *usual]
