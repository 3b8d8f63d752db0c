"""The configurations that a study may try, and which comes next."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, product
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial

from fsqa.errors import InputError
from fsqa.recipes.execution import Config
from fsqa.study.spec import Dimension, Spec

# Takes a parameter's name, a value and its place in the file, and gives the value its type.
Coerce = Callable[[str, Any, str], Any]

# Optuna's own 10 would make the whole of a small study random.
_RANDOM_TRIALS = 5
_REDRAWS = 30
_TPE_OPTIONS: dict[str, Any] = {"multivariate": True, "group": True, "constant_liar": True}


@dataclass(frozen=True)
class Axis:
    distribution: BaseDistribution
    when: dict[str, list[Any]]

    def values(self) -> Sequence[Any] | None:
        """Every value that it can take, or None for a continuous range."""
        match self.distribution:
            case CategoricalDistribution(choices=choices):
                return choices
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
        new = (c for c in self.grid() if c not in self.listed and self.allows(c))
        return len(self.listed) + sum(1 for _ in islice(new, limit))

    def grid(self, config: Config | None = None, depth: int = 0) -> Iterator[Config]:
        config = config or {}
        if depth == len(self.axes):
            yield config
            return
        name, axis = list(self.axes.items())[depth]
        if not self._applies(axis, config):
            yield from self.grid(config, depth + 1)
            return
        for value in axis.values() or ():
            yield from self.grid(config | {name: value}, depth + 1)

    def propose(self, spec: Spec, history: list[FrozenTrial]) -> Config | None:
        """The next configuration, which no trial has had, or None if there is no such.

        It depends on the seed and the history alone, so an interruption changes nothing.
        """
        tried = [trial.user_attrs["config"] for trial in history]
        candidates: list[Any] = [self.listed]
        if self.axes or not self.listed:
            candidates += [] if spec.sampler == "grid" else [self._draws(spec, history)]
            candidates += [self.grid()]
        return next((c for c in chain(*candidates) if c not in tried and self.allows(c)), None)

    def searched(self, config: Config) -> dict[str, BaseDistribution]:
        """The distributions of the values in `config` that lie in the space."""
        return {
            name: axis.distribution
            for name, axis in self.axes.items()
            if name in config and _holds(axis, config[name])
        }

    def _draws(self, spec: Spec, history: list[FrozenTrial]) -> Iterator[Config]:
        for attempt in range(_REDRAWS):
            seed = int(
                np.random.SeedSequence([spec.seed, len(history), attempt]).generate_state(1)[0]
            )
            sampler: optuna.samplers.BaseSampler = optuna.samplers.RandomSampler(seed)
            if spec.sampler == "tpe" and attempt < 3:
                with warnings.catch_warnings(action="ignore"):  # Optuna calls `group` experimental.
                    sampler = optuna.samplers.TPESampler(
                        seed=seed, n_startup_trials=_RANDOM_TRIALS, **_TPE_OPTIONS
                    )
            scratch = optuna.create_study(sampler=sampler, direction=spec.objective.direction)
            scratch.add_trials(history)
            trial = scratch.ask()
            config: Config = {}
            for name, axis in self.axes.items():
                if self._applies(axis, config):
                    config[name] = _suggest(trial, name, axis.distribution)
            yield config

    def _applies(self, axis: Axis, config: Config) -> bool:
        known = self.fixed | config
        return all(known.get(name) in values for name, values in axis.when.items())


def _suggest(trial: optuna.Trial, name: str, distribution: BaseDistribution) -> Any:
    match distribution:
        case IntDistribution(low=low, high=high, log=log, step=step):
            return trial.suggest_int(name, low, high, log=log, step=step)
        case FloatDistribution(low=low, high=high, log=log, step=step):
            # Rounded, so that a table can show exactly what ran.
            value = trial.suggest_float(name, low, high, log=log, step=step)
            digits = 12 if step else 4 + max(0, round(math.log10(max(-low, high) / (high - low))))
            return min(max(float(f"{value:.{digits}g}"), low), high)
    assert isinstance(distribution, CategoricalDistribution)
    return trial.suggest_categorical(name, distribution.choices)


def _holds(axis: Axis, value: Any) -> bool:
    if values := axis.values():
        return value in values
    low, high = axis.extremes()
    return low <= value <= high


def build_space(
    spec: Spec, coerce: Coerce, fixed: Mapping[str, Any], allows: Callable[[Config], bool]
) -> Space:
    """The study's space. A name under `params` is fixed, and is left out of it."""
    pinned = {name for name, value in spec.params.items() if value is not None}
    waiting = {
        name: _axis(name, dimension, coerce)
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
            if other in axes and not any(_holds(axes[other], value) for value in values):
                raise InputError(f"search.{name}.when: {other} never takes any of {values}")
        if spec.sampler == "grid" and not axes[name].values():
            raise InputError(f"search.{name}: the grid sampler needs choices, or a step")
    listed: list[Config] = []
    for at, given in enumerate(spec.configurations):
        config = {k: coerce(k, v, f"configurations[{at}].{k}") for k, v in given.items()}
        if (config := {k: v for k, v in config.items() if k not in pinned}) not in listed:
            listed.append(config)
    return Space(axes, listed, dict(fixed), allows)


def _axis(name: str, dimension: Dimension, coerce: Coerce) -> Axis:
    place = f"search.{name}"
    when = {
        other: [coerce(other, value, f"{place}.when.{other}") for value in values]
        for other, values in dimension.when.items()
    }
    if dimension.choices:
        choices = [coerce(name, choice, place) for choice in dimension.choices]
        return Axis(CategoricalDistribution(list(dict.fromkeys(choices))), when)
    low = coerce(name, dimension.low, f"{place}.low")
    high = coerce(name, dimension.high, f"{place}.high")
    if isinstance(low, str):
        raise InputError(f"{place}: is not a number, so give choices")
    if isinstance(low, float):
        return Axis(FloatDistribution(low, high, dimension.log, dimension.step), when)
    if not (step := dimension.step or 1.0).is_integer():
        raise InputError(f"{place}.step: must be a whole number")
    return Axis(IntDistribution(low, high, dimension.log, int(step)), when)
