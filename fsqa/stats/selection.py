"""What the best of many models is worth, corrected for selection bias."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fsqa.stats.bootstrap import Estimate, Floats, Scores

# A search's trials, each a list of its seeds' runs, each the indices of its epochs' models.
Trials = Sequence[Sequence[Sequence[int]]]

BASELINE = 0


@dataclass(frozen=True)
class Choice:
    # The index of the chosen model.
    model: int
    score: Estimate
    # Over the baseline. Where that was kept, this allows for its having won by luck.
    gain: Estimate


class Selection:
    """Bootstrap bias correction (Tsamardinos et al. 2018).

    A model is picked on a resample of the passages, and scored on those that were left out.
    The score is the mean over `parts`, such as tasks. The first model is the baseline.
    """

    def __init__(self, parts: Sequence[Scores], pruned: Sequence[int] = ()) -> None:
        """The `pruned` models may win a resample, as they might have survived on it."""
        inside, outside = [], []
        for seed, part in enumerate(parts):
            scored = [(part.under(w), part.under(1.0 * (w == 0))) for w in part.resamples(seed)]
            inside.append(np.concatenate([pair[0] for pair in scored]))
            outside.append(np.concatenate([pair[1] for pair in scored]))
        left_some = ~np.isnan(np.array(outside)).any((0, 2))
        self._inside, self._outside = np.mean(inside, 0)[left_some], np.mean(outside, 0)[left_some]
        self._parts = parts
        self._freedom = min(part.freedom for part in parts)
        self.plain: Floats = np.mean([part.plain() for part in parts], 0)
        self._eligible = self.plain.copy()
        self._eligible[list(pruned)] = -math.inf

    @property
    def possible(self) -> bool:
        """One passage leaves none to score on."""
        return len(self._inside) > 0

    def best(self, trials: Trials) -> Choice:
        """The best of `trials`, however it compares with the baseline."""
        return self._choice(self._winner(trials), self._scores(_picks(self._inside, trials))[1])

    def best_if_better(
        self,
        tiers: Sequence[Trials],
        start: int = BASELINE,
        others: Mapping[int, float] | None = None,
    ) -> Choice:
        """From the model `start` on, each tier's best takes over if its corrected gain is positive.

        That rule is itself a selection, so each resample applies it too: its pick takes over
        where its lead there exceeds the mean by which leads shrink on the passages left out.
        `others` are the models that `start` was chosen over, each with its lead on other data.
        """
        inside, outside = self._inside[:, start], self._outside[:, start]
        model, unruled = start, None
        for trials in filter(None, tiers):
            tier_inside, tier_outside = self._scores(_picks(self._inside, trials))
            lead, gain = tier_inside - inside, tier_outside - outside
            takes_over = lead > max((lead - gain).mean(), 0)
            inside = np.where(takes_over, tier_inside, inside)
            outside = np.where(takes_over, tier_outside, outside)
            winner = self._winner(trials)
            gains = (gain * takes_over).mean(), (outside - self._outside[:, start]).mean()
            if min(gains) > 0 and self._eligible[winner] > self.plain[model]:
                model, unruled = winner, tier_outside
        leader = self._inside[:, start]
        for other, lead_elsewhere in (others or {}).items():
            wins = self._inside[:, other] + lead_elsewhere > leader
            leader = np.where(wins, self._inside[:, other] + lead_elsewhere, leader)
            outside = np.where(wins, self._outside[:, other], outside)
        return self._choice(model, outside, unruled)

    def gain(self, trials: Trials, others: Trials) -> Estimate:
        """Of the best of `trials` over the best of `others`."""
        ours, theirs = (self._scores(_picks(self._inside, side))[1] for side in (trials, others))
        unseen = self._unseen_error(self._winner(others), self._winner(trials))
        error = math.hypot(_error(ours - theirs), unseen)
        return Estimate(float((ours - theirs).mean()), error, self._freedom)

    def _choice(self, model: int, outside: Floats, unruled: Floats | None = None) -> Choice:
        """The score is the baseline's plus the gain, which varies far less between resamples.

        `unruled` gives the errors, since falling back on the baseline hides some of the spread.
        """
        baseline, spread = self._outside[:, BASELINE], outside if unruled is None else unruled
        gain, error = float((outside - baseline).mean()), _error(spread - baseline)
        if model == BASELINE:
            gain = min(gain, 0)
        else:
            error = math.hypot(error, self._unseen_error(BASELINE, model))
        plain = float(self.plain[BASELINE])
        score_error = math.hypot(_error(spread), plain - baseline.mean())
        score = Estimate(plain + gain, score_error, self._freedom)
        return Choice(model, score, Estimate(gain, error, self._freedom))

    def _winner(self, trials: Trials) -> int:
        return int(_picks(self._eligible[None], trials)[0])

    def _scores(self, picks: NDArray[np.int64]) -> tuple[Floats, Floats]:
        """Each resample's pick, scored on the passages drawn and on those left out."""
        rows = np.arange(len(picks))
        return self._inside[rows, picks], self._outside[rows, picks]

    def _unseen_error(self, first: int, second: int) -> float:
        errors = [part.unseen_error(first, second) for part in self._parts]
        return math.hypot(*errors) / len(errors)


def _picks(scores: Floats, trials: Trials) -> NDArray[np.int64]:
    """For each row, as a study picks: the best mean of seeds' best epochs, and its first seed's."""
    values = [np.mean([scores[:, run].max(1) for run in trial], 0) for trial in trials]
    kept = [np.array(trial[0])[scores[:, trial[0]].argmax(1)] for trial in trials]
    return np.array(kept)[np.argmax(values, 0), np.arange(len(scores))]


def _error(scores: Floats) -> float:
    """The left-out share f = 1/e varies (1 - f) / f times as much as the whole does."""
    return float(scores.std()) / math.sqrt(math.e - 1)
