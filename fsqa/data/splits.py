"""The train, dev and test questions of a run."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from fsqa.data.examples import Example, Seen, by_domain, examples_digest, text_key
from fsqa.data.questions import Reading, read_questions
from fsqa.errors import InputError, suggest
from fsqa.params import FileOptions, QaData

log = logging.getLogger(__name__)

DEV_SHARE = 0.25
# What `augment` adds to the id of a copy.
COPY_SUFFIX = "-aug"

Read = Callable[[str, FileOptions], Reading]


@dataclass(frozen=True)
class BaseSplit[E: Any]:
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


@dataclass(frozen=True)
class Splits[S: BaseSplit[Any]]:
    train: S
    dev: S
    test: S | None
    # What a model has seen once it is trained on these.
    seen: Seen
    # In cross-validation: the splits of each fold. `dev` is then all of theirs, in their order.
    folds: tuple[Splits[S], ...] = field(default=(), kw_only=True)

    @classmethod
    def apart(cls, train: S, dev: S, test: S | None, earlier: Seen) -> Splits[S]:
        """Splits that share no example with each other, or with what a model saw `earlier`."""
        seen = earlier | Seen.of(train.examples)
        dev = dev.without(seen.trained, "in the training data")
        seen |= Seen.of(chosen=dev.examples)
        return cls(train, dev, test and test.without(seen.all, "in train or dev"), seen)

    @classmethod
    def folded(
        cls, train: S, scored: S, test: S | None, earlier: Seen, fold_of: Callable[[Any], int]
    ) -> Splits[S]:
        """Each fold is scored on its share of `scored`, and trains on the rest of `train`."""
        scored, folds = scored.without(earlier.trained, "in the training data"), []
        for fold in sorted(set(map(fold_of, scored.examples))):
            rest = [example for example in train.examples if fold_of(example) != fold]
            if not rest:
                raise InputError(f"{train.source}: has too few examples to cross-validate")
            own = [example for example in scored.examples if fold_of(example) == fold]
            folds.append(
                Splits(replace(train, examples=rest), replace(scored, examples=own), None, earlier)
            )
        dev = replace(scored, examples=[e for fold in folds for e in fold.dev.examples])
        seen = earlier | Seen.of(train.examples, dev.examples)
        return cls(
            train, dev, test and test.without(seen.all, "in train"), seen, folds=tuple(folds)
        )

    def fold(self, number: int | None) -> Splits[S]:
        return self if number is None else self.folds[number]


def assign_folds(groups: Iterable[Mapping[Any, int]], count: int) -> dict[Any, int]:
    """Spreads each group's units, such as a domain's passages with their sizes, over the folds.

    The units are hashes, so their order is random but the same for every trial.
    """
    folds: dict[Any, int] = {}
    for sizes in groups:
        loads = [0] * count
        for unit in sorted(sizes):
            loads[folds.setdefault(unit, loads.index(min(loads)))] += sizes[unit]
    return folds


def load_splits(
    data: QaData, earlier: Seen | None = None, read: Read = read_questions
) -> Splits[Split]:
    def load(paths: str) -> Split:
        return labelled(paths, read(paths, data.file_options()), data.domain)

    train, test = load(data.train), load(data.test) if data.test else None
    if data.folds:
        if data.holdout:
            train, test = set_aside(train, data.holdout, "test")
        return _cross_validated(train, data.folds, test, earlier or Seen())
    train, dev = (train, load(data.dev)) if data.dev else set_aside(train, DEV_SHARE, "dev")
    if data.holdout:
        dev, test = set_aside(dev, data.holdout, "test")
    return Splits.apart(trainable(train), dev, test, earlier or Seen())


def _cross_validated(whole: Split, count: int, test: Split | None, earlier: Seen) -> Splits[Split]:
    """A fold has whole passages, unless a domain has only one, whose questions are then divided."""
    original, domains = _originals(whole), by_domain(whole.examples)
    passages = {name: {original(e).context for e in group} for name, group in domains.items()}

    def unit(example: Example) -> str:
        example = original(example)
        return text_key(example.context) if len(passages[example.domain]) > 1 else example.key

    folds = assign_folds((Counter(map(unit, group)) for group in domains.values()), count)
    scored = Split(whole.source, [e for e in whole.examples if original(e) is e])
    return Splits.folded(trainable(whole), scored, test, earlier, lambda e: folds[unit(e)])


def first_examples(split: Split, count: int | None) -> Split:
    """`count` questions of each domain, chosen by hash, so that a larger count has them too."""
    groups = (
        sorted(group, key=lambda e: e.key)[:count] for group in by_domain(split.examples).values()
    )
    return replace(split, examples=[e for group in groups for e in group]) if count else split


def _originals(split: Split) -> Callable[[Example], Example]:
    """Finds the question that `augment` copied one from. The two are too alike to be parted."""
    by_id = {(e.domain, e.id): e for e in split.examples}

    def original(example: Example) -> Example:
        copy = re.fullmatch(rf"(.*){COPY_SUFFIX}\d+(-\d+)*", example.id)
        return by_id.get((example.domain, copy[1]), example) if copy else example

    return original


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
    original = _originals(split)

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
