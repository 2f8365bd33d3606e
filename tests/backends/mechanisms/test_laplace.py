"""The Laplace mechanism through a real server, against closed forms."""

import math
import sys
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from epsilond import Laplace, errors, events
from tests.support.statistics import assert_mass_function, assert_rate, assert_rate_at_most

INT64_MAX = 2**63 - 1


def laplace(epsilon=1.0, l0=1, linf=1):
    return Laplace(epsilon=epsilon, l0_sensitivity=l0, linf_sensitivity=linf)


def bin_masses(edges, scale):
    """Of a continuous Laplace variable, between neighbouring edges."""
    return np.diff(0.5 - 0.5 * np.sign(edges) * np.expm1(-np.abs(edges) / scale))


def test_real_noise_has_the_laplace_shape(dp):
    noised = dp.noise.add_floats(np.full(500_000, 10.25), laplace(0.5, 3, 2)).values
    edges = np.arange(-200, 201)
    assert_mass_function(np.floor(noised - 10.25), edges[:-1], bin_masses(edges, 12))


def test_small_calls_get_the_same_noise_and_never_the_same_draw(dp):
    answers = dp.noise.stream([[10.25] * 8] * 600, laplace())
    noised = np.concatenate([answer.values for answer in answers])
    # Pairs agree by chance once in 2^42, so three such among these 1e7 pairs is under 1e-17.
    assert len(set(noised)) >= len(noised) - 2
    edges = np.arange(-20, 21)
    assert_mass_function(np.floor(noised - 10.25), edges[:-1], bin_masses(edges, 1))


@pytest.mark.parametrize("epsilon", [3.0, math.log(3), 0.2])
def test_integer_noise_has_the_exact_mass_function_at_small_scales(dp, epsilon):
    base = 2**60 + 1
    noise = dp.noise.add_ints(np.full(500_000, base), laplace(epsilon)).values - base
    support = np.arange(-100, 101)
    assert_mass_function(noise, support, bin_masses(np.arange(-100.5, 101), 1 / epsilon))


@given(st.floats(2**-50, 1e12), st.integers(1, 2**40), st.floats(1e-30, 1e30))
@example(0.1, 1, 1.0)
@example(1.0, 1, 1.0)
@example(2**-50, 1000, 1.0)
def test_the_grid_and_scale_follow_the_rounded_sensitivity(dp, epsilon, l0, linf):
    described = dp.noise.describe(laplace(epsilon, l0, linf))
    grid = Fraction(described.granularity)
    assert math.frexp(described.granularity)[0] == 0.5
    assert grid / 2 < l0 * Fraction(linf) / Fraction(epsilon) / 2**40 <= grid
    sensitivity = l0 * math.ceil(Fraction(linf) / grid) * grid
    spent = sensitivity / Fraction(described.scale)
    assert epsilon * (1 - 1e-9) < spent <= min(Fraction(epsilon), Fraction(repr(epsilon)))
    assert described.variance == pytest.approx(2 * described.scale**2, rel=1e-9)


@pytest.mark.parametrize("epsilon", [0.5, 1e9])
def test_the_described_event_costs_the_mechanisms_epsilon(dp, epsilon):
    event = dp.noise.describe(laplace(epsilon, 3, 2)).event
    assert event.count == 3
    match event.event:
        case events.DiscreteLaplace(noise_parameter=parameter, sensitivity=sensitivity):
            each = parameter * sensitivity
        case events.Laplace(multiplier):
            each = 1 / multiplier
    assert 3 * each == pytest.approx(epsilon, rel=1e-9)


def test_neighbouring_inputs_share_one_grid(dp):
    mechanism = laplace()
    for value in (0.0, 0.1, 1 / 3):
        steps = dp.noise.add_floats(np.full(10_000, value), mechanism).values * 2**40
        assert_mass_function(steps % 4, range(4), [1 / 4] * 4)
        assert np.array_equal(steps, np.floor(steps))


def test_outputs_saturate(dp):
    count = 2000
    for end in (INT64_MAX, -INT64_MAX - 1):
        noised = dp.noise.add_ints(np.full(count, end), laplace()).values
        assert np.abs(noised - end).max() < 100
        assert_rate((noised == end).sum(), count, 1 - math.exp(-0.5) / 2)
    ends = [sys.float_info.max, -sys.float_info.max]
    assert dp.noise.add_floats(ends, laplace(linf=1e100)).values.tolist() == ends


def test_noise_wider_than_int64_is_still_drawn_at_full_size(dp):
    mechanism = laplace(2**-50, 2**20)
    scale = dp.noise.describe(mechanism).scale
    noised = dp.noise.add_floats(np.zeros(4000), mechanism).values
    assert 2**100 <= scale < 2**100 * (1 + 2**-33)
    assert_rate((np.abs(noised) > scale).sum(), 4000, 1 / math.e)


@given(st.floats(0.01, 100), st.integers(1, 1000), st.floats(0.01, 1e6), st.floats(1e-300, 0.99))
@example(1.0, 1, 1.0, 5e-324)
@example(1.0, 1, 1.0, 0.5)
def test_the_threshold_and_its_inverse_match_the_closed_form(dp, epsilon, l0, linf, delta):
    with mpmath.workdps(60):
        scale = l0 * mpmath.mpf(linf) / epsilon
        p = -mpmath.expm1(mpmath.log1p(-min(mpmath.mpf(delta), mpmath.mpf(repr(delta)))) / l0)
        exact = linf + scale * (-mpmath.log(2 * p) if p <= 0.5 else mpmath.log(2 * (1 - p)))
    mechanism = laplace(epsilon, l0, linf)
    threshold = dp.noise.threshold(mechanism, threshold_delta=delta)
    # Rounding stretches linf by up to one step, which is l0/epsilon/2^39 of it: 2e-7 at most.
    assert threshold == pytest.approx(float(exact), rel=2e-7, abs=2e-7 * float(scale))
    assert p > 0.5 or threshold >= exact
    inverse = dp.noise.delta_for_threshold(mechanism, threshold=threshold)
    assert delta * (1 - 1e-9) <= inverse <= delta


def test_integers_get_a_threshold_of_their_own(dp):
    mechanism = laplace(math.log(3))
    assert dp.noise.threshold(mechanism, threshold_delta=0.056) == pytest.approx(2.99, abs=0.01)
    assert dp.noise.threshold(mechanism, threshold_delta=0.056, integer=True) == 4
    delta = dp.noise.delta_for_threshold(mechanism, threshold=2.99, integer=True)
    assert delta == pytest.approx(3**-1.5 / 2, rel=1e-9)
    noised = dp.noise.add_ints(np.ones(100_000, int), mechanism).values
    assert_rate((noised >= 3).sum(), len(noised), delta)


def test_an_integer_threshold_past_int64_is_refused(dp):
    with pytest.raises(errors.InvalidArgument, match=r"threshold_delta.*64 bits"):
        dp.noise.threshold(laplace(linf=2**62), threshold_delta=1e-9, integer=True)


def test_a_far_threshold_has_a_delta_that_is_never_zero(dp):
    assert dp.noise.delta_for_threshold(laplace(), threshold=1e308) == 5e-324
    assert dp.noise.delta_for_threshold(laplace(), threshold=-1e308) == 1


@pytest.mark.parametrize("integer", [False, True])
@pytest.mark.parametrize("epsilon", [1.0, 2**-40, 2**-45])
def test_intervals_cover_the_truth(dp, integer, epsilon):
    mechanism, truth = laplace(epsilon), np.full(20_000, 7)
    noised = (dp.noise.add_ints if integer else dp.noise.add_floats)(truth, mechanism).values
    ends = dp.noise.confidence_intervals(noised, mechanism, alpha=0.1, integer=integer)
    assert_rate_at_most(((ends.lower > 7) | (ends.upper < 7)).sum(), len(truth), 0.1)


def test_integer_intervals_are_exact_past_2_to_the_53_and_saturate(dp):
    ends = dp.noise.confidence_interval(2**62 + 1, laplace(0.1), alpha=0.1, integer=True)
    assert (ends.lower, ends.upper) == (2**62 - 22, 2**62 + 24)
    ends = dp.noise.confidence_interval(INT64_MAX, laplace(0.1), alpha=0.1, integer=True)
    assert (ends.lower, ends.upper) == (INT64_MAX - 23, INT64_MAX)


@pytest.mark.parametrize("radius", [2**63 - 1, 2**63, 2**63 + 5, 2**64 + 5])
def test_an_interval_about_as_wide_as_int64_is_clamped(dp, radius):
    mechanism = laplace(linf=radius / math.log(20))
    ends = dp.noise.confidence_interval(0, mechanism, integer=True)
    assert (ends.lower, ends.upper) == (-INT64_MAX - 1, INT64_MAX)


def test_a_sensitivity_with_no_exact_double_is_rounded_up():
    for linf in (2**53 + 1, np.int64(2**53 + 1)):
        assert laplace(linf=linf).linf_sensitivity == 2**53 + 2
