"""Seeded simulations of the statistics, where the truth is known."""

import numpy as np
import pytest
from scipy.stats import norm

from fsqa.registry.held_out import failed_checks
from fsqa.stats.bootstrap import Estimate, Scores, weighted_mean
from fsqa.stats.comparison import compare, paired
from fsqa.stats.selection import Selection

TRUTH = 50.0


def simulated(rng, models, passages, *, questions=128, shifts=0.0):
    """[models, questions] of 0 or 100, worth `TRUTH` plus `shifts` on new passages.

    Passages differ in size and in difficulty, and each model does better on some than on others.
    """
    passage = np.r_[
        np.arange(passages), rng.geometric(2 / passages, questions - passages) % passages
    ]
    shared = rng.normal(size=questions) + 0.5 * rng.normal(size=passages)[passage]
    own = 0.5 * rng.normal(size=(models, questions))
    own += 0.25 * rng.normal(size=(models, passages))[:, passage]
    bars = norm.isf((TRUTH + np.broadcast_to(shifts, models)) / 100, scale=1.25)
    return 100.0 * (shared + own > bars[:, None]), passage


def rows(values, passages, domains=None):
    return [
        {"key": str(at), "domain": domains[at] if domains else "d", "passage": f"p{p}", "f1": value}
        for at, (value, p) in enumerate(zip(values, passages, strict=True))
    ]


@pytest.mark.parametrize("passages", [18, 128])
def test_among_equals_the_winner_looks_better_and_the_corrected_score_does_not(passages):
    rng, raw, corrected, covered, fooled = np.random.default_rng(0), [], [], [], []
    trials = [[range(4 * trial, 4 * trial + 4)] for trial in range(10)]
    for _ in range(300):
        values, passage = simulated(rng, 40, passages)
        selection = Selection([Scores(values, passage)])
        score = selection.best(trials).score.described((0, 100))
        # Less the luck of the questions, which all the models share.
        luck = values.mean() - TRUTH
        raw.append(values.mean(1).max() - luck)
        corrected.append(score["value"] - luck)
        covered.append(score["low"] <= TRUTH <= score["high"])
        fooled.append(selection.gain(trials, [[[0]]]).described()["low"] > 0)
    assert np.mean(raw) > TRUTH + 3
    assert np.mean(corrected) == pytest.approx(TRUTH, abs=0.5)
    assert np.mean(covered) >= 0.88 and np.mean(fooled) <= 0.1


def test_the_corrected_score_keeps_a_real_gain():
    rng, gains = np.random.default_rng(0), []
    for _ in range(50):
        values, passage = simulated(rng, 10, 128, shifts=[0] * 9 + [20])
        trials = [[[model]] for model in range(10)]
        gains.append(Selection([Scores(values, passage)]).gain(trials, [[[0]]]).described())
    assert np.mean([gain["value"] for gain in gains]) == pytest.approx(20, abs=1.5)
    assert np.mean([gain["low"] > 0 for gain in gains]) > 0.8


def searches(rng, passages, gain, count):
    """Searches of 4 trials of 4 epochs, which are worth about `gain` more than the base."""
    trials = [[range(1 + 4 * trial, 5 + 4 * trial)] for trial in range(4)]
    for _ in range(count):
        shifts = np.r_[0, gain + 1.5 * rng.normal(size=16) * bool(gain)]
        values, passage = simulated(rng, 17, passages, shifts=shifts)
        choice = Selection([Scores(values, passage)]).best_if_better([trials])
        yield choice, shifts[choice.model], shifts[values.mean(1).argmax()]


@pytest.mark.parametrize("passages", [18, 128])
@pytest.mark.parametrize("gain", [-5, 0, 5, 10])
def test_keeping_the_base_unless_it_is_beaten_is_unbiased_and_costs_little(passages, gain):
    choices, worth, unruled = zip(
        *searches(np.random.default_rng(0), passages, gain, 300), strict=True
    )
    assert all((choice.gain.value > 0) == bool(choice.model) for choice in choices)
    bias = np.mean([choice.gain.value for choice in choices]) - np.mean(worth)
    cost = np.mean(unruled) - np.mean(worth)
    print(f"worth {np.mean(worth):+.1f}, unruled {np.mean(unruled):+.1f}, bias {bias:+.1f}")
    assert abs(bias) < 1
    assert cost < {-5: -1, 0: 0.01, 5: 1.5, 10: 0.3}[gain]
    if not gain:
        assert np.mean([choice.gain.described()["low"] > 0 for choice in choices]) <= 0.1


def test_several_searches_that_gain_nothing_are_seldom_called_better():
    rng, fooled = np.random.default_rng(0), []
    for _ in range(100):
        gains = [choice.gain for choice, _, _ in searches(rng, 18, 0, 4)]
        fooled.append(weighted_mean(gains, [1] * 4).described()["low"] > 0)
    assert np.mean(fooled) <= 0.1


@pytest.mark.parametrize("passages", [8, 32, 128])
@pytest.mark.parametrize("truth", [1, 5, 90, 97, 99])
def test_intervals_hold_at_the_ends_of_the_scale(passages, truth):
    """Whole passages are right or wrong, and the other model is always right."""
    rng, scores, gains = np.random.default_rng(0), [], []
    for _ in range(100):
        values = np.repeat(100.0 * (100 * rng.random(passages) < truth), 2)
        passage, perfect = np.repeat(np.arange(passages), 2), np.full(len(values), 100.0)
        selection = Selection([Scores([values], passage)])
        scores.append(selection.best([[[0]]]).score.described((0, 100)))
        gains.append(compare(rows(perfect, passage), rows(values, passage))[-1]["gain"])
    for intervals, expected in ((scores, truth), (gains, truth - 100)):
        assert all(found["low"] < found["high"] for found in intervals)
        assert np.mean([found["low"] <= expected <= found["high"] for found in intervals]) >= 0.87


@pytest.mark.parametrize("passages", [6, 18, 128])
def test_the_paired_interval_holds_and_the_gate_seldom_passes_an_equal_model(passages):
    rng, covered, passed = np.random.default_rng(0), [], []
    for _ in range(400):
        (old, new), passage = simulated(rng, 2, passages)
        table = compare(*(both := (rows(old, passage), rows(new, passage))))
        covered.append(table[-1]["gain"]["low"] <= 0 <= table[-1]["gain"]["high"])
        passed.append(not failed_checks(*both, table))
    assert 0.87 <= np.mean(covered) <= 0.96
    assert np.mean(passed) <= 0.1


def verdict(old, new, *layout):
    both = rows(old, *layout), rows(new, *layout)
    return failed_checks(*both, compare(*both))


def test_the_gate_objects_to_a_worse_domain_and_to_too_few_passages():
    old, new, domains = [0] * 90 + [100] * 10, [100] * 90 + [0] * 10, ["a"] * 90 + ["b"] * 10
    table = compare(rows(old, range(100), domains), rows(new, range(100), domains))
    assert [row["gain"]["verdict"] for row in table] == ["better", "worse", "better"]
    for passages in (range(100), [*range(90), *[90] * 10]):
        assert verdict(old, new, passages, domains) == ["It is clearly worse on b."]
    assert not verdict(old[:90], new[:90], range(90))
    for count in (1, 4):
        passages = [at % count for at in range(90)]
        [objection] = verdict(old[:90], new[:90], passages)
        assert "5 passages" in objection


def test_resampled_correlations_are_those_of_the_resampled_examples():
    rng = np.random.default_rng(0)
    labels = rng.normal(1e6, size=30)
    values = [labels + rng.normal(size=30), np.full(30, 0.1)]
    scores = Scores(values, range(30), labels)
    weights = next(scores.resamples(0))[:1]
    drawn = np.repeat(np.arange(30), weights[0].astype(int))
    expected = np.corrcoef(values[0][drawn], labels[drawn])[0, 1]
    assert scores.under(weights)[0] == pytest.approx([expected, 0])


def test_estimates_combine_by_their_weights():
    united = weighted_mean([Estimate(10, 4, 9), Estimate(20, 0, 99)], [1, 3])
    assert (united.value, united.error, united.freedom) == pytest.approx((17.5, 1, 9))
    assert weighted_mean([Estimate(1, 1, 0), united], [1, 1]).described()["low"] is None


def test_runs_are_paired_on_the_examples_that_they_share():
    old, new = paired(rows([1, 2, 3], range(3)), rows([4, 5], range(2))[::-1])
    assert ([row["f1"] for row in old], [row["f1"] for row in new]) == ([2, 1], [5, 4])
