"""The statistics, on simulated noise that drifts and is correlated."""

from itertools import pairwise

import numpy as np
import pytest

from layerscope.analysis.diff.rounds import Turn, log_ratio
from layerscope.analysis.diff.stopping import is_settled, times_longer
from layerscope.analysis.diff.verdict import gate_outcome, ratio_bounds, verdict_of
from layerscope.analysis.statistics import Estimate, of_rounds, of_series, stand_out, t_quantile

from support.staged import correlated_noise

TRIALS = 200
BLOCKS, RUNS = 12, 4


@pytest.mark.parametrize(
    ("freedom", "quantile"), [(1, 12.706), (2, 4.303), (3, 3.182), (4, 2.776), (9, 2.262), (30, 2.042)]
)
def test_students_t_matches_the_tables(freedom, quantile):
    assert t_quantile(freedom, 0.05) == pytest.approx(quantile, abs=1e-3)


@pytest.mark.parametrize(
    ("ratio", "bounds", "verdict"),
    [
        (1.0, (0.99, 1.01), "same"),
        (1.015, (1.012, 1.018), "same"),
        (1.015, (1.005, 1.025), "inconclusive"),
        (1.03, (1.001, 1.06), "slower"),
        (1.1, (0.99, 1.2), "inconclusive"),
        (0.9, (0.85, 0.95), "faster"),
        (1.0, None, "inconclusive"),
    ],
)
def test_verdicts(ratio, bounds, verdict):
    assert verdict_of(ratio, bounds) == verdict


def test_a_gate_fails_only_with_confidence():
    outcomes = [gate_outcome(bounds, 0.05) for bounds in [(1.06, 1.2), (1.04, 1.2), (0.9, 1.05)]]
    assert outcomes == ["failed", "inconclusive", "passed"]


def share_missed(noise):
    """Of comparisons between two recordings of one model, how many have an interval that excludes 0."""
    estimates = [of_series(np.exp(noise())).log() for _ in range(2 * TRIALS)]
    bounds = [(b - a).bounds() for a, b in pairwise(estimates)]
    return np.mean([not low < 0 < high for low, high in bounds])


@pytest.mark.parametrize(
    ("count", "correlation"), [(10, 0), (5, 0.9), (10, 0.9), (30, 0.9), (300, 0), (300, 0.9), (300, 0.99)]
)
def test_the_interval_of_saved_runs_allows_for_correlation(count, correlation):
    random = np.random.default_rng(1)
    assert share_missed(lambda: correlated_noise(random, count, 0.05, correlation)) <= 0.075


@pytest.mark.parametrize(("count", "jitter"), [(30, 0), (300, 0), (300, 0.03)])
def test_the_interval_of_saved_runs_allows_for_a_random_walk(count, jitter):
    random = np.random.default_rng(1)
    assert (
        share_missed(lambda: random.normal(0, 0.003, count).cumsum() + random.normal(0, jitter, count))
        <= 0.075
    )


def test_independent_runs_pay_little_for_that():
    random = np.random.default_rng(2)
    errors = [of_series(random.normal(100, 5, 400), "mean").error for _ in range(TRIALS)]
    assert np.mean(errors) == pytest.approx(5 / 20, rel=0.2)


def test_too_little_data_gives_no_interval():
    assert of_series([100.0] * 4).bounds() is None
    assert of_rounds([0.0, 0.0]).bounds() is None


def test_one_disturbed_round_does_no_harm():
    low, high = of_rounds([0.1, 0.101, 0.099, 0.102, 0.098, 0.9]).bounds()
    assert 0.09 < low < 0.1 < high < 0.11


def simulated_round(random, slowdown):
    """A machine that drifts, has busy spells and preempts; and a speed of its own for each load."""
    count = 2 * BLOCKS * RUNS
    machine = np.cumsum(random.normal(0.002, 0.01, count)) + correlated_noise(random, count, 0.05, 0.9)
    machine += 0.4 * (correlated_noise(random, count, 1.0, 0.97) > 0.5) + 1.5 * (random.random(count) < 0.05)
    bursts = np.exp(machine).reshape(-1, 2, RUNS)
    speeds = np.exp(random.normal(0, 0.01, 2)) * [1, slowdown]
    first = random.integers(2)
    slots = first, 1 - first
    return tuple(
        Turn(None, None, list(bursts[:, slot] * speed), began=slot)
        for slot, speed in zip(slots, speeds, strict=True)
    )


def simulated_diff(random, slowdown, threshold=None):
    rounds = []
    while len(rounds) < 12 and not (rounds and is_settled([log_ratio(rounds)], threshold)):
        rounds.append(simulated_round(random, slowdown))
    estimate = log_ratio(rounds)
    bounds = ratio_bounds(estimate)
    return verdict_of(np.exp(estimate.value), bounds), bounds, len(rounds)


def test_a_model_against_itself_is_rarely_called_different():
    random = np.random.default_rng(3)
    verdicts = [simulated_diff(random, 1.0)[0] for _ in range(60)]
    assert verdicts.count("slower") + verdicts.count("faster") <= 3


def test_ten_percent_is_found_early_and_the_interval_holds_it():
    random = np.random.default_rng(4)
    verdicts, bounds, rounds = zip(*(simulated_diff(random, 1.1) for _ in range(100)), strict=True)
    assert verdicts.count("slower") >= 95
    assert sum(low < 1.1 < high for low, high in bounds) >= 88
    assert np.median(rounds) < 12


def test_a_gate_inside_the_interval_keeps_the_measurement_going():
    random = np.random.default_rng(5)
    rounds = [simulated_round(random, 1.5) for _ in range(6)]
    estimate = log_ratio(rounds)
    assert is_settled([estimate], None)
    assert is_settled([estimate], 0.05)
    assert not is_settled([estimate], np.expm1(estimate.value))


def test_measuring_as_much_longer_as_advised_settles_the_verdict():
    random = np.random.default_rng(7)
    verdicts = []
    for _ in range(TRIALS):
        if longer := times_longer(of_rounds(random.normal(0, 0.04, 10)), None):
            again = of_rounds(random.normal(0, 0.04, int(min(10 * longer, 10_000))))
            verdicts.append(verdict_of(np.exp(again.value), ratio_bounds(again)))
    assert len(verdicts) > TRIALS / 2
    assert 0.7 < verdicts.count("same") / len(verdicts) < 0.98


def test_many_layers_raise_no_more_false_alarms_than_one():
    random = np.random.default_rng(6)
    alarms = sum(
        any(stand_out([of_rounds(each) for each in random.normal(size=(50, 5))], [1] * 50))
        for _ in range(100)
    )
    assert alarms <= 10
    assert stand_out([Estimate(10, 1, 4), Estimate(1, 1, 4), Estimate(10)], [1, 1, 1]) == [True, False, None]
