"""The configurations that a study may try."""

import json
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, product
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from fsqa.errors import InputError
from fsqa.recipes.execution import Config
from fsqa.study.spec import Dimension, Spec

# Takes a parameter's name, a value and its place in the file, and gives the value its type.
Coerce = Callable[[str, Any, str], Any]


def identity(value: Any) -> str:
    """Tells values and configurations apart, where Python takes true for 1."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


@dataclass(frozen=True)
class Axis:
    distribution: BaseDistribution
    when: dict[str, list[Any]]
    # The choices themselves. The distribution has their labels.
    choices: Sequence[Any] = ()

    @classmethod
    def of_choices(cls, choices: Sequence[Any], when: dict[str, list[Any]]) -> Axis:
        """Optuna takes only plain values, and only unequal ones, so any others go by their JSON."""
        distinct = {identity(choice): choice for choice in choices}
        values = list(distinct.values())
        plain = not any(isinstance(v, list | dict) for v in values) and len({*values}) == len(
            values
        )
        return cls(CategoricalDistribution(values if plain else list(distinct)), when, values)

    @cached_property
    def _labels(self) -> dict[str, Any]:
        labels = getattr(self.distribution, "choices", ())
        return dict(zip(map(identity, self.choices), labels, strict=True))

    def label(self, value: Any) -> Any:
        """What Optuna is told of a value."""
        return self._labels[identity(value)] if self.choices else value

    def holds(self, value: Any) -> bool:
        if self.choices:
            return identity(value) in self._labels
        if isinstance(value, bool) or not isinstance(value, int | float):
            return False
        if values := self.values():
            return value in values
        low, high = self.extremes()
        return low <= value <= high

    def values(self) -> Sequence[Any] | None:
        """Every value that it can take, or None for a continuous range."""
        match self.distribution:
            case CategoricalDistribution():
                return self.choices
            case IntDistribution(low=low, high=high, step=step):
                return range(low, high + 1, step)
            case FloatDistribution(low=low, high=high, step=step) if step:
                return [
                    float(f"{low + n * step:.12g}") for n in range(round((high - low) / step) + 1)
                ]
        return None

    def __str__(self) -> str:
        """Studies store this to notice a changed space, so it does not lean on Optuna's repr."""
        match self.distribution:
            case IntDistribution() | FloatDistribution() as d:
                text = f"{d.low} to {d.high}{', log' if d.log else ''}"
                text += f", step {d.step}" if d.step else ""
            case _:
                text = str(list(self.extremes()))
        return text + "".join(f", when {name} in {values}" for name, values in self.when.items())

    def extremes(self) -> Sequence[Any]:
        if isinstance(self.distribution, IntDistribution | FloatDistribution):
            return self.distribution.low, self.distribution.high
        return self.values() or ()


@dataclass(frozen=True)
class Space:
    # In an order in which each comes after those that its `when` names.
    axes: dict[str, Axis]
    # Tried first, in order.
    listed: list[Config]
    # The values of the parameters that are not searched.
    fixed: Config
    # Whether values go together. Those that do not are never proposed.
    allows: Callable[[Config], bool]

    def first(self) -> Config:
        """The first listed configuration, else the first choice or lowest value of each."""
        return self.listed[0] if self.listed else self._completed({})

    @cached_property
    def edges(self) -> list[Config]:
        """The listed configurations, and for each choice and bound a configuration that has it."""
        alone = ({name: value} for name, axis in self.axes.items() for value in axis.extremes())
        return [*self.listed, *map(self._completed, alone)]

    def _completed(self, config: Config) -> Config:
        """With values of the other parameters that go with it, if there are any."""
        others = {name: axis.extremes() for name, axis in self.axes.items() if name not in config}
        first = {name: values[0] for name, values in others.items()} | config
        one_changed = (first | {name: value} for name in others for value in others[name])
        every = (
            dict(zip(others, values, strict=True)) | config for values in product(*others.values())
        )
        return next(filter(self.allows, chain([first], one_changed, islice(every, 1000))), first)

    def size(self, limit: int | None = None) -> float:
        """How many distinct configurations there are, or inf. It stops counting past `limit`."""
        if not self.axes:
            return max(len(self.listed), 1)
        counts = [axis.values() for axis in self.axes.values()]
        if math.prod(len(values) if values else math.inf for values in counts) > 100_000:
            return math.inf
        listed = set(map(identity, self.listed))
        new = (c for c in self.grid() if identity(c) not in listed and self.allows(c))
        return len(listed) + sum(1 for _ in islice(new, limit))

    def grid(self, config: Config | None = None, depth: int = 0) -> Iterator[Config]:
        config = config or {}
        if depth == len(self.axes):
            yield config
            return
        name, axis = list(self.axes.items())[depth]
        if not self.applies(axis, config):
            yield from self.grid(config, depth + 1)
            return
        for value in axis.values() or ():
            yield from self.grid(config | {name: value}, depth + 1)

    def inside(self, config: Config) -> Config:
        """Those of its values that lie on an axis."""
        return {
            n: config[n] for n, axis in self.axes.items() if n in config and axis.holds(config[n])
        }

    def has(self, config: Config) -> bool:
        """Whether it is one of the configurations that `size` counts."""
        if identity(config) in map(identity, self.listed):
            return True
        wanted = {name for name, axis in self.axes.items() if self.applies(axis, config)}
        return (
            bool(self.axes or not self.listed)
            and wanted == config.keys() == self.inside(config).keys()
        )

    def applies(self, axis: Axis, config: Config) -> bool:
        known = self.fixed | config
        return all(known.get(name) in values for name, values in axis.when.items())


def build_space(
    spec: Spec,
    coerce: Coerce,
    fixed: Mapping[str, Any],
    allows: Callable[[Config], bool],
    continuous: Collection[str] = (),
) -> Space:
    """The study's space. A name under `params` is fixed, and is left out of it."""
    pinned = {name for name, value in spec.params.items() if value is not None}
    waiting = {
        name: _axis(name, dimension, coerce, untyped=bool(spec.function) and name not in continuous)
        for name, dimension in spec.search.items()
        if name not in pinned
    }
    axes: dict[str, Axis] = {}
    while waiting:
        name = next((n for n, axis in waiting.items() if not axis.when.keys() & waiting.keys()), "")
        if not name:
            raise InputError(f"search: the conditions of {' and '.join(waiting)} form a circle")
        axes[name] = waiting.pop(name)
        for other, values in axes[name].when.items():
            if other in axes and not any(map(axes[other].holds, values)):
                raise InputError(f"search.{name}.when: {other} never takes any of {values}")
        if spec.sampler == "grid" and not axes[name].values():
            raise InputError(f"search.{name}: the grid sampler needs choices, or a step")
    listed: dict[str, Config] = {}
    for at, given in enumerate(spec.configurations):
        config = {k: coerce(k, v, f"configurations[{at}].{k}") for k, v in given.items()}
        config = {k: v for k, v in config.items() if k not in pinned}
        listed.setdefault(identity(config), config)
    return Space(axes, list(listed.values()), dict(fixed), allows)


def _axis(name: str, dimension: Dimension, coerce: Coerce, *, untyped: bool) -> Axis:
    place = f"search.{name}"
    when = {
        other: [coerce(other, value, f"{place}.when.{other}") for value in values]
        for other, values in dimension.when.items()
    }
    if dimension.choices:
        return Axis.of_choices([coerce(name, choice, place) for choice in dimension.choices], when)
    # A function's parameters have no types, so there the range says whether it is of whole numbers.
    ends: Any = dimension.low, dimension.high
    whole = untyped and {*map(type, ends)} == {int} and ends != (0, 1)
    kind = int if whole and (dimension.step or 1.0).is_integer() else float
    low = coerce(name, kind(ends[0]), f"{place}.low")
    high = coerce(name, kind(ends[1]), f"{place}.high")
    if isinstance(low, str):
        raise InputError(f"{place}: is not a number, so give choices")
    if isinstance(low, float):
        return Axis(FloatDistribution(low, high, dimension.log, dimension.step), when)
    if not (step := dimension.step or 1.0).is_integer():
        raise InputError(f"{place}.step: must be a whole number")
    return Axis(IntDistribution(low, high, dimension.log, int(step)), when)
