"""Which configuration a search tries next."""

import math
import warnings
from collections.abc import Callable, Container, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import optuna
from optuna.distributions import FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, GPSampler, RandomSampler, TPESampler
from optuna.storages import InMemoryStorage
from optuna.trial import FrozenTrial, TrialState

from fsqa.recipes.execution import Config
from fsqa.study.ranking import EXCESS, MEASURED, by_value
from fsqa.study.space import Axis, Space, identity
from fsqa.study.spec import Spec

# Optuna's own 10 would make the whole of a small study random.
RANDOM_TRIALS = 5
_REDRAWS = 30
# A sampler sees at most this many trials, so that a long study's trials cost what a short one's do.
_REMEMBERED = {"tpe": 250, "gp": 100}
# Until then TPE models each parameter alone, which does better with few trials.
JOINTLY_FROM = 40


class _Shown(InMemoryStorage):
    """Has some trials before its own, without the cost of copying them in."""

    def __init__(self, shown: Sequence[FrozenTrial]) -> None:
        super().__init__()
        self._shown = shown

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        shown = [trial for trial in self._shown if states is None or trial.state in states]
        return shown + super().get_all_trials(study_id, deepcopy, states)


def scratch_study(
    trials: Sequence[FrozenTrial], directions: Sequence[Any], sampler: BaseSampler | None = None
) -> optuna.Study:
    """A study in memory, through which a sampler, a pruner or a plot sees these trials."""
    storage, sampler = _Shown(trials), sampler or RandomSampler()
    return optuna.create_study(storage=storage, directions=directions, sampler=sampler)


class Proposer:
    """`config_of` gives a trial's configuration, and `carried` those of a warm start."""

    def __init__(
        self,
        spec: Spec,
        space: Space,
        config_of: Callable[[FrozenTrial], Config],
        carried: Sequence[Config] = (),
        jointly_from: int = JOINTLY_FROM,
    ) -> None:
        self._spec, self._space, self._config_of = spec, space, config_of
        self._directions = [objective.direction for objective in spec.objectives]
        usable = filter(None, map(space.inside, carried))
        self._carried = [self._draw(RandomSampler(spec.seed), [], given) for given in usable]
        self._jointly_from = jointly_from
        self._tried: set[str] = set()
        self._counted, self._grid = 0, space.grid()
        self._samples: dict[int, FrozenTrial] = {}

    def propose(self, history: list[FrozenTrial]) -> Config | None:
        """The next configuration, which no trial has had, or None if there is no such.

        It depends on the seed and the history alone, so an interruption changes nothing.
        """
        spec, space = self._spec, self._space
        self._tried.update(identity(self._config_of(trial)) for trial in history[self._counted :])
        self._counted = len(history)
        candidates: list[Any] = [space.listed, self._carried]
        if space.axes or not space.listed:
            candidates += [] if spec.sampler == "grid" else [self._draws(history)]
            candidates += [self._grid]
        new = (config for config in chain(*candidates) if identity(config) not in self._tried)
        return next(filter(space.allows, new), None)

    def _draws(self, history: list[FrozenTrial]) -> Iterator[Config]:
        for attempt in range(_REDRAWS):
            entropy = [self._spec.seed, len(history), attempt]
            seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
            if self._spec.sampler == "random" or attempt >= 3:
                yield self._draw(RandomSampler(seed), [], {})
                continue
            # Optuna calls much of this experimental.
            with warnings.catch_warnings(action="ignore"):
                options: dict[str, Any] = {"seed": seed, "n_startup_trials": RANDOM_TRIALS}
                gp, jointly = self._spec.sampler == "gp", len(history) >= self._jointly_from
                if not gp:
                    options |= {"multivariate": jointly, "group": jointly, "constant_liar": True}
                sampler = (GPSampler if gp else TPESampler)(**options)
                shown = [*map(self._sample, self._remembered(history))]
                # The Gaussian process models only the parameters that every trial has.
                always = {name for name, axis in self._space.axes.items() if gp and not axis.when}
                config = self._draw(sampler, [t for t in shown if always <= t.params.keys()], {})
            yield config

    def _draw(self, sampler: BaseSampler, shown: list[FrozenTrial], given: Config) -> Config:
        trial, config = scratch_study(shown, self._directions, sampler).ask(), Config()
        for name, axis in self._space.axes.items():
            if self._space.applies(axis, config):
                config[name] = given[name] if name in given else _suggest(trial, name, axis)
        return config

    def _remembered(self, history: list[FrozenTrial]) -> list[FrozenTrial]:
        """The best trials and the latest."""
        if len(history) <= (most := _REMEMBERED[self._spec.sampler]):
            return history
        best = by_value(history[: -most * 9 // 10], self._directions[0])[: most // 10]
        return best + history[-most * 9 // 10 :]

    def _sample(self, trial: FrozenTrial) -> FrozenTrial:
        """The trial as a point of today's space, with the value of each objective."""
        if known := self._samples.get(trial.number):
            return known
        attrs, axes, state = trial.user_attrs, self._space.axes, trial.state
        config, values = self._space.inside(self._config_of(trial)), None
        if state == TrialState.COMPLETE:
            values = [
                *trial.values,
                *(attrs[MEASURED][o.metric] for o in self._spec.objectives[1:]),
            ]
        sample = optuna.trial.create_trial(
            state=state,
            values=values,
            params={name: axes[name].label(value) for name, value in config.items()},
            distributions={name: axes[name].distribution for name in config},
            intermediate_values=trial.intermediate_values if len(self._directions) == 1 else {},
        )
        for metric, excess in attrs.get(EXCESS, {}).items() if values else ():
            sample.set_constraint(metric, excess)
        # A scratch study's own trial is number 0.
        sample.number = trial.number + 1
        if state.is_finished():
            self._samples[trial.number] = sample
        return sample


def _suggest(trial: optuna.Trial, name: str, axis: Axis) -> Any:
    match axis.distribution:
        case IntDistribution(low=low, high=high, log=log, step=step):
            return trial.suggest_int(name, low, high, log=log, step=step)
        case FloatDistribution(low=low, high=high, log=log, step=step):
            # Rounded, so that a table can show exactly what ran.
            value = trial.suggest_float(name, low, high, log=log, step=step)
            digits = 12 if step else 4 + max(0, round(math.log10(max(-low, high) / (high - low))))
            return min(max(float(f"{value:.{digits}g}"), low), high)
    labels = [*map(axis.label, axis.choices)]
    return axis.choices[labels.index(trial.suggest_categorical(name, labels))]
