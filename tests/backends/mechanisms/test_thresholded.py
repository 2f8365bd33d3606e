"""The chance of a miss among the outcomes that are shown, summed exactly for every total."""

from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from epsilond import DiscreteGaussian, DiscreteLaplace, Laplace, events
from epsilond.values.noise import Description, Intervals
from epsilond_backends.mechanisms import thresholded
from epsilond_backends.mechanisms.discrete_gaussian import DiscreteGaussianBackend
from epsilond_backends.mechanisms.discrete_laplace import DiscreteLaplaceBackend
from epsilond_backends.mechanisms.grid import GridNoise
from epsilond_backends.mechanisms.interface import Noise
from epsilond_backends.mechanisms.laplace import LaplaceBackend, TwoSidedGeometric

SENSITIVITY = {"l0_sensitivity": 1, "linf_sensitivity": 1}
EVENT = events.EpsilonDelta(epsilon=1, delta=0)
STEPS = np.arange(-20_000, 20_001)


class Tabulated(Noise):
    """A plugin that knows nothing of `is_log_concave`, with the least margins for its masses."""

    add_floats = add_ints = threshold = delta_for_threshold = __hash__ = None

    def __init__(self, masses):
        self._beyond = 2 * np.append(np.cumsum(masses[STEPS > 0][::-1])[::-1], 0) / masses.sum()

    def intervals(self, noised, alpha):
        margin = np.argmax(self._beyond <= alpha)
        return Intervals(lower=noised - margin, upper=noised + margin)

    def describe(self):
        return Description(scale=1, variance=1, granularity=1, event=EVENT)


def built_in(backend, mechanism, masses):
    noise = backend().calibrate(mechanism)
    return noise, masses(noise.describe().scale), 1


def plugin(masses):
    return Tabulated(masses), masses, 1


def on_multiples_of_four():
    steps = TwoSidedGeometric(Fraction(1))
    return GridNoise(steps, exponent=2, event=EVENT, **SENSITIVITY), stats.dlaplace.pmf(STEPS, 1), 4


CASES = {
    "discrete laplace": built_in(
        DiscreteLaplaceBackend,
        DiscreteLaplace(epsilon=0.3, **SENSITIVITY),
        lambda scale: stats.dlaplace.pmf(STEPS, 1 / scale),
    ),
    "rounded laplace": built_in(
        LaplaceBackend,
        Laplace(epsilon=0.7, **SENSITIVITY),
        lambda scale: (
            -np.subtract(*(stats.laplace.sf((abs(STEPS) + h) / scale) for h in (0.5, -0.5)))
        ),
    ),
    "discrete gaussian": built_in(
        DiscreteGaussianBackend,
        DiscreteGaussian(rho=0.02, **SENSITIVITY),
        lambda sigma: stats.norm.pdf(STEPS / sigma),
    ),
    "coarse grid": on_multiples_of_four(),
    "heavy tail": plugin((1 + abs(STEPS) / 3) ** -5.0),
    "two humps": plugin(np.exp(-abs(STEPS) / 2) + 1e-3 * np.exp(-abs(abs(STEPS) - 70) / 2)),
    "bounded": plugin(np.exp(-abs(STEPS) / 9) * (abs(STEPS) <= 25)),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("alpha", [0.5, 0.05, 1e-4])
@pytest.mark.parametrize("threshold", [9, 42])
def test_every_total_is_covered_among_the_outcomes_that_are_shown(case, alpha, threshold):
    noise, masses, grid = CASES[case]
    outputs = np.arange(grid * (STEPS[-1] + threshold + 60))
    ends = thresholded.intervals(noise, outputs, threshold=threshold, alpha=alpha)
    for total in range(threshold + 60):
        drawn = ((total + grid // 2) // grid + STEPS) * grid
        shown, chances = drawn[drawn >= threshold], masses[drawn >= threshold]
        missed = (total < ends.lower[shown]) | (ends.upper[shown] < total)
        assert chances[missed].sum() <= alpha * chances.sum(), total


@pytest.mark.parametrize("case", CASES)
def test_totals_far_above_the_threshold_keep_the_usual_interval(case):
    noise, *_ = CASES[case]
    margin = noise.intervals(np.zeros(1, np.int64), 0.05).upper[0]
    shown = np.array([41 + margin if noise.is_log_concave else 200, 2**62])
    usual = noise.intervals(shown, 0.05)
    ends = thresholded.intervals(noise, shown, threshold=40, alpha=0.05)
    assert [*ends.lower, *ends.upper] == [*usual.lower, *usual.upper]
