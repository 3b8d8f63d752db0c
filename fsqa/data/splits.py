"""The train, dev and test questions of a run."""

import logging
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from fsqa.data.examples import Example, by_domain, digest, examples_digest
from fsqa.data.squad import read_questions
from fsqa.errors import InputError, suggest
from fsqa.params import QaData

log = logging.getLogger(__name__)

DEV_SHARE = 0.25


@dataclass(frozen=True)
class Split:
    source: str
    examples: list[Example]
    repaired: int = 0
    skipped: int = 0

    @cached_property
    def digest(self) -> str:
        return examples_digest(self.examples)

    @cached_property
    def domains(self) -> list[str]:
        return list(by_domain(self.examples))


@dataclass(frozen=True)
class Splits:
    train: Split
    dev: Split
    test: Split | None


def load_splits(data: QaData) -> Splits:
    train = load_labelled(data.train, data.domain)
    if data.dev:
        dev = load_labelled(data.dev, data.domain)
    else:
        train, dev = set_aside(train, DEV_SHARE, "dev")
    test = load_labelled(data.test, data.domain) if data.test else None
    if data.holdout:
        dev, test = set_aside(dev, data.holdout, "test")
    return Splits(trainable(train), dev, test)


def load_labelled(paths: str, domain: str | None = None) -> Split:
    """The questions that have an answer to score against; the rest are counted as skipped."""
    reading = read_questions(paths)
    examples = reading.examples
    if domain is not None:
        domains = by_domain(examples)
        if domain not in domains:
            raise InputError(
                f"{paths}: no questions of the domain {domain!r}; {suggest(domain, domains)} "
                "(a question's domain is its `domain` field, else its file's name)"
            )
        examples = domains[domain]
    labelled = [example for example in examples if example.answers]
    if not labelled:
        raise InputError(f"{paths}: there are no labels, so these questions only suit `predict`")
    if skipped := len(examples) - len(labelled):
        log.warning("%s: skipped %d questions that have no label", paths, skipped)
    return Split(paths, labelled, reading.repaired, skipped)


def trainable(split: Split) -> Split:
    """Leaves out the questions whose answer is nowhere in their passage."""
    kept = [example for example in split.examples if example.spans or example.unanswerable]
    lost = len(split.examples) - len(kept)
    problem = f"{lost} of {len(split.examples)} answers are nowhere in their passage"
    if lost > len(kept):
        raise InputError(f"{split.source}: {problem}; a reader can only learn to quote")
    if lost:
        log.warning("%s: %s, and are left out of training", split.source, problem)
    return Split(split.source, kept, split.repaired, split.skipped + lost)


def set_aside(split: Split, share: float, purpose: str) -> tuple[Split, Split]:
    """Moves whole passages, about `share` of each domain's questions, to a second split.

    A passage's hash decides, not a seed, so every trial and the final model see one division.
    """
    aside: set[tuple[str, str]] = set()
    for domain, examples in by_domain(split.examples).items():
        sizes = Counter(example.context for example in examples)
        if len(sizes) < 2:
            raise InputError(
                f"{split.source}: the domain {domain!r} has one passage, so none can be set "
                f"aside as {purpose}; give a {purpose} file"
            )
        taken = 0
        for passage in sorted(sizes, key=digest)[:-1]:
            if taken and taken + sizes[passage] / 2 > share * len(examples):
                break
            aside.add((domain, passage))
            taken += sizes[passage]
    kept = [e for e in split.examples if (e.domain, e.context) not in aside]
    moved = [e for e in split.examples if (e.domain, e.context) in aside]
    return Split(split.source, kept, split.repaired, split.skipped), Split(split.source, moved)
