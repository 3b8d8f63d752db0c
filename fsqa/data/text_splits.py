"""Dividing a task's labelled texts into train, dev and test, or into folds."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from operator import attrgetter

from fsqa.data.classes import Label
from fsqa.data.examples import Seen
from fsqa.data.splits import DEV_SHARE, Splits, assign_folds
from fsqa.data.texts import (
    TextExample,
    TextSplit,
    has_labels,
    labelled_texts,
    load_split,
    read_tasks,
    read_texts,
    require_labels,
)
from fsqa.errors import InputError
from fsqa.params import Division
from fsqa.params.tasks import TaskSpec

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TaskData(Splits[TextSplit]):
    spec: TaskSpec


@dataclass(frozen=True)
class Start:
    """What the model to be trained brings to the division of the data."""

    seen: Seen = field(default_factory=Seen)
    # The tasks that it was trained for, each with its classes, or with none for a regression.
    tasks: tuple[tuple[str, frozenset[Label]], ...] = ()
    # Whether it may read a pair so that the order of its texts makes no difference.
    ignores_order: bool = False

    def seen_of(self, examples: Sequence[TextExample], classes: Set[Label | None]) -> Seen:
        """`seen`, with those of the examples that it saw in the same task under another name."""
        names = [name for name, theirs in self.tasks if theirs == classes]

        def among(keys: Set[str]) -> Iterator[TextExample]:
            return (e for e in examples for name in names if replace(e, task=name).key in keys)

        return self.seen | Seen.of(among(self.seen.trained), among(self.seen.chosen))


def load_tasks(
    tasks: str, start: Start | None = None, division: Division | None = None
) -> dict[str, TaskData]:
    """Each task's splits."""
    specs, start, division = read_tasks(tasks), start or Start(), division or Division()
    start = replace(start, tasks=tuple(task for task in start.tasks if task[0] not in specs))
    return {name: _load_task(name, spec, start, division) for name, spec in specs.items()}


def _set_aside(
    split: TextSplit, share: float, unit: Callable[[TextExample], str], *, keep_classes: bool
) -> tuple[TextSplit, TextSplit]:
    """Moves a share to a second split, by `unit`, so that a repeated text is not on both sides."""
    keys = sorted(set(map(unit, split.examples)))
    aside = set(keys[: min(math.ceil(len(keys) * share), len(keys) - 1)])
    if keep_classes:
        left = {e.label for e in split.examples if unit(e) not in aside}
        aside -= {unit(e) for e in split.examples if e.label not in left}
    if not aside:
        raise InputError(f"{split.source}: too few rows to set any aside; give dev and test files")
    kept = replace(split, examples=[e for e in split.examples if unit(e) not in aside])
    return kept, TextSplit(split.source, [e for e in split.examples if unit(e) in aside])


def _load_task(name: str, spec: TaskSpec, start: Start, division: Division) -> TaskData:
    if spec.dev and division.folds:
        raise InputError(f"tasks.{name}.dev: give dev or folds, not both")
    if spec.test and division.holdout:
        raise InputError(f"tasks.{name}.test: give test or holdout, not both")
    train, test, classifies = load_split(name, spec, "train"), None, spec.kind == "classification"
    unit = attrgetter("unordered_key" if start.ignores_order or division.folds else "key")
    if division.folds:
        if division.holdout:
            train, test = _set_aside(train, division.holdout, unit, keep_classes=classifies)
        dev = train
    else:
        train, dev = (
            (train, load_split(name, spec, "dev"))
            if spec.dev
            else _set_aside(train, DEV_SHARE, unit, keep_classes=classifies)
        )
        if division.holdout:
            dev, test = _set_aside(dev, division.holdout, unit, keep_classes=False)
    labels = {example.label for example in train.examples}
    if len(labels) < 2:
        raise InputError(f"{train.source}: the task {name} needs two different labels to train on")
    if spec.test:
        examples = list(read_texts(name, spec, "test"))
        if has_labels(examples):
            test = labelled_texts(spec.test, spec, examples)
        else:
            log.info("%s: has no labels, so it will not be scored", spec.test)
    for split in (dev, test) if spec.kind == "classification" else ():
        if split:
            require_labels(split, labels)
    scored = [*dev.examples, *(test.examples if test else ())]
    earlier = start.seen_of(scored, labels if classifies else set())
    swaps = Seen()
    if start.ignores_order and len(spec.text) == 2:
        swaps = Seen.of((e.swapped for e in train.examples), (e.swapped for e in dev.examples))
    if not division.folds:
        return TaskData(**vars(Splits.apart(train, dev, test, earlier | swaps)), spec=spec)
    # Dealt out class by class, so that the folds are alike in size and in classes.
    units = {unit(e): (str(e.label if classifies else ""), unit(e)) for e in dev.examples}
    folds = assign_folds([Counter(units[unit(e)] for e in dev.examples)], division.folds)
    if len(units) < division.folds:
        raise InputError(f"{train.source}: has too few different texts for {division.folds} folds")
    earlier |= Seen(chosen=swaps.chosen)
    splits = Splits.folded(train, dev, test, earlier, lambda e: folds[units[unit(e)]])
    return TaskData(**vars(replace(splits, seen=splits.seen | swaps)), spec=spec)
