"""The train, dev and test questions of a run."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, Self, TypeVar

from fsqa.data.examples import Example, Seen, by_domain, examples_digest, text_key
from fsqa.data.questions import Reading, read_questions
from fsqa.errors import InputError, suggest
from fsqa.params import FileOptions, QaData

log = logging.getLogger(__name__)

DEV_SHARE = 0.25
# What `augment` adds to the id of a copy.
COPY_SUFFIX = "-aug"

E = TypeVar("E", bound=Any)
Read = Callable[[str, FileOptions], Reading]


@dataclass(frozen=True)
class BaseSplit(Generic[E]):
    source: str
    examples: list[E]
    repaired: int = 0
    skipped: int = 0
    # Examples that are not scored, because the model has seen them.
    left_out: int = 0

    def without(self, seen: Set[str], where: str) -> Self:
        """Leaves out the examples whose keys are in `seen`, which are `where`."""
        kept = [example for example in self.examples if example.key not in seen]
        if not kept:
            raise InputError(f"{self.source}: every example is also {where}, so none can be scored")
        if not (count := len(self.examples) - len(kept)):
            return self
        log.warning("%s: examples not scored, being also %s: %d", self.source, where, count)
        return replace(self, examples=kept, left_out=self.left_out + count)


@dataclass(frozen=True)
class Split(BaseSplit[Example]):
    @cached_property
    def digest(self) -> str:
        return examples_digest(self.examples)

    @cached_property
    def domains(self) -> list[str]:
        return list(by_domain(self.examples))

    @property
    def has_unanswerable(self) -> bool:
        return any(example.unanswerable for example in self.examples)


S = TypeVar("S", bound=BaseSplit[Any])


@dataclass(frozen=True)
class Splits(Generic[S]):
    train: S
    dev: S
    test: S | None
    # What a model has seen once it is trained on these.
    seen: Seen

    @classmethod
    def apart(cls, train: S, dev: S, test: S | None, earlier: Seen) -> "Splits[S]":
        """Splits that share no example with each other, or with what a model saw `earlier`."""
        seen = earlier | Seen.of(train.examples)
        dev = dev.without(seen.trained, "in the training data")
        seen |= Seen.of(chosen=dev.examples)
        return cls(train, dev, test and test.without(seen.all, "in train or dev"), seen)


def load_splits(
    data: QaData, earlier: Seen | None = None, read: Read = read_questions
) -> Splits[Split]:
    def load(paths: str) -> Split:
        return labelled(paths, read(paths, data.file_options()), data.domain)

    train = load(data.train)
    if data.dev:
        dev = load(data.dev)
    else:
        train, dev = set_aside(train, DEV_SHARE, "dev")
    test = load(data.test) if data.test else None
    if data.holdout:
        dev, test = set_aside(dev, data.holdout, "test")
    return Splits.apart(trainable(train), dev, test, earlier or Seen())


def load_labelled(
    paths: str, domain: str | None = None, options: FileOptions | None = None
) -> Split:
    return labelled(paths, read_questions(paths, options), domain)


def labelled(paths: str, reading: Reading, domain: str | None) -> Split:
    """The questions that have an answer to score against; the rest are counted as skipped."""
    examples = reading.examples
    if domain is not None:
        domains = by_domain(examples)
        if domain not in domains:
            raise InputError(
                f"{paths}: no questions of the domain {domain!r}; {suggest(domain, domains)} "
                "(a question's domain is its `domain` field, else its file's name)"
            )
        examples = domains[domain]
    if not (kept := [example for example in examples if example.answers]):
        raise InputError(
            f"{paths}: there are no labels, so these questions only suit `predict` "
            "(the `columns` option names a column of answers, as in answer=NAME)"
        )
    if skipped := len(examples) - len(kept):
        log.warning("%s: questions skipped for having no label: %d", paths, skipped)
    return Split(paths, kept, reading.repaired, reading.skipped + skipped)


def trainable(split: Split, *, quietly: bool = False) -> Split:
    """Leaves out the questions whose answer is nowhere in their passage."""
    kept = [example for example in split.examples if example.spans or example.unanswerable]
    lost = len(split.examples) - len(kept)
    problem = f"{lost} of {len(split.examples)} answers are nowhere in their passage"
    if lost > len(kept):
        raise InputError(f"{split.source}: {problem}; a reader can only learn to quote")
    if lost and not quietly:
        log.warning("%s: %s, and are left out of training", split.source, problem)
    return Split(split.source, kept, split.repaired, split.skipped + lost)


def set_aside(split: Split, share: float, purpose: str) -> tuple[Split, Split]:
    """Moves whole passages, about `share` of each domain's questions, to a second split.

    A passage's hash decides, not a seed, so every trial and the final model see one division.
    """
    originals = {(e.domain, e.id): e for e in split.examples}

    def original(example: Example) -> Example:
        """The question that `augment` copied this from, which it must stay beside."""
        copy = re.fullmatch(rf"(.*){COPY_SUFFIX}\d+(-\d+)*", example.id)
        return originals.get((example.domain, copy[1]), example) if copy else example

    def passage(example: Example) -> tuple[str, str]:
        return example.domain, text_key(original(example).context)

    aside: set[tuple[str, str]] = set()
    for domain, examples in by_domain(split.examples).items():
        sizes = Counter(map(passage, examples))
        if len(sizes) < 2:
            raise InputError(
                f"{split.source}: the domain {domain!r} has one passage, so none can be set "
                f"aside as {purpose}; give a {purpose} file"
            )
        taken = 0
        for key in sorted(sizes)[:-1]:
            if taken and taken + sizes[key] / 2 > share * len(examples):
                break
            aside.add(key)
            taken += sizes[key]
    kept = [e for e in split.examples if passage(e) not in aside]
    moved = [e for e in split.examples if passage(e) in aside and original(e) is e]
    if copies := len(split.examples) - len(kept) - len(moved):
        log.info("%s: %d copies of %s questions are skipped", split.source, copies, purpose)
    return replace(split, examples=kept, skipped=split.skipped + copies), Split(split.source, moved)


def require_routable(domains: Sequence[str], dev: Split) -> None:
    if not set(domains) & set(dev.domains):
        raise InputError(
            f"a mixture is chosen domain by domain, but train has {', '.join(domains)} and dev "
            f"has {', '.join(dev.domains)}; give the files the same names, or a `domain` field"
        )
