"""The Gaussian cases of Google's differential-privacy library, through a real server.

Left out are the cases of its private functions whose parameters no request may hold: an epsilon of
0 or infinity, a delta of 0 or 1, and an infinite or subnormal sensitivity.
"""

import math

import numpy as np
import pytest

from epsilond import Gaussian, errors
from tests.support.needs import reference_cases
from tests.support.statistics import is_close_by_vote

INT64_MAX = 2**63 - 1
# The most by which rounding to the grid may widen the noise, relative to it.
WIDENING = 2**-24


def mechanism_of(case, **changes):
    names = ("epsilon", "delta", "l0_sensitivity", "linf_sensitivity")
    return Gaussian(**{name: (case | changes)[name] for name in names})


def with_go_sigma(case):
    """Go stops its search early, and the exact figures beside its outputs use its sigma."""
    l0, linf = case["l0_sensitivity"], case["linf_sensitivity"]
    rho = l0 * (linf / case["sigma"]) ** 2 / 2 * (1 - 1e-15)
    return Gaussian(rho=rho, l0_sensitivity=l0, linf_sensitivity=linf)


def go_cases(op):
    return reference_cases("go_outputs", mechanism="gaussian", op=op)


def pitfalls(op):
    return reference_cases("noise_pitfalls", mechanism="gaussian", op=op)


def test_sample_statistics(dp):
    # The tolerances are 4.4 standard errors. At four times the samples that is 8.8: under 1e-17.
    for case in reference_cases("gaussian", op="sample_statistics"):
        values = np.full(4 * case["number_of_samples"], case["value"])
        noised = dp.noise.add_floats(values, mechanism_of(case)).values
        assert abs(noised.mean() - case["mean"]) < case["mean_abs_tolerance"]
        assert abs(noised.var() - case["variance"]) < case["variance_abs_tolerance"]


def test_the_delta_of_a_sigma_leads_back_to_it(dp):
    cases = reference_cases("gaussian", op="delta_for_sigma", abs_tolerance=1e-10)
    cases += reference_cases("gaussian", op="sigma_round_trip")
    for case in (case for case in cases if case["epsilon"]):
        mechanism = mechanism_of(case, delta=case.get("exact_delta") or case["delta"])
        assert dp.noise.describe(mechanism).scale == pytest.approx(case["sigma"], rel=1e-10)


def test_sigmas_are_tight_and_never_too_small(dp):
    for case in go_cases("sigma") + pitfalls("sigma"):
        scale = dp.noise.describe(mechanism_of(case)).scale
        assert 1 - 1e-15 <= scale / case["exact_sigma"] <= 1 + WIDENING, case


def test_a_large_epsilon_still_gets_its_noise(dp):
    (case,) = pitfalls("add_float64")
    noised = dp.noise.add_floats([case["value"]], mechanism_of(case)).values
    assert 0 < abs(noised[0] - case["value"]) < 0.3


def test_thresholds_and_their_deltas(dp):
    for case in reference_cases("gaussian", op="threshold"):
        threshold = dp.noise.threshold(mechanism_of(case), threshold_delta=case["threshold_delta"])
        assert 0 <= threshold - case["exact_threshold"] <= case["abs_tolerance"]
    for case in reference_cases("gaussian", op="delta_for_threshold"):
        delta = dp.noise.delta_for_threshold(mechanism_of(case), threshold=case["threshold"])
        assert abs(delta - case["exact_threshold_delta"]) <= case["abs_tolerance"]


def test_thresholds_and_deltas_survive_cancellation(dp):
    def mechanism(case):
        # Go's multiplier at (ln 3, 1e-5): the root of a variance in gaussian.json.
        return with_go_sigma(case | {"sigma": 3.42578125 * math.sqrt(case["l0_sensitivity"])})

    for case in pitfalls("threshold"):
        threshold = dp.noise.threshold(mechanism(case), threshold_delta=case["threshold_delta"])
        assert 1 <= threshold / case["exact_threshold"] <= 1 + 1e-11
    (case,) = pitfalls("delta_for_threshold")
    delta = dp.noise.delta_for_threshold(mechanism(case), threshold=case["threshold"])
    assert 1 <= delta / case["exact_threshold_delta"] <= 1 + 1e-10


@pytest.mark.parametrize("kind", ["float64", "int64"])
def test_intervals(dp, kind):
    for case in reference_cases("gaussian", op=f"confidence_interval_{kind}", rejected=None):
        ends = dp.noise.confidence_interval(
            case["noised_value"], mechanism_of(case), alpha=case["alpha"], integer=kind == "int64"
        )
        exact = (case["exact_lower"], case["exact_upper"])
        assert (ends.lower, ends.upper) == (
            exact if kind == "int64" else pytest.approx(exact, 1e-9)
        )


def test_each_bad_case_is_refused(dp):
    for case in reference_cases("gaussian", rejected=True):
        integer = case["op"].endswith("int64")
        with pytest.raises(errors.InvalidArgument, match=r"^\S*(alpha|delta|epsilon|sensitivity):"):
            dp.noise.confidence_interval(
                case["noised_value"], mechanism_of(case), alpha=case["alpha"], integer=integer
            )


def test_go_thresholds(dp):
    for case in go_cases("threshold"):
        threshold = dp.noise.threshold(with_go_sigma(case), threshold_delta=case["threshold_delta"])
        exact, linf = case["exact_threshold"], case["linf_sensitivity"]
        slack = (abs(exact - linf) + 2 * linf) * WIDENING
        assert exact - (slack if exact < linf else 0) <= threshold <= exact + slack, case


def test_go_deltas_for_thresholds(dp):
    for case in go_cases("delta_for_threshold"):
        delta = dp.noise.delta_for_threshold(with_go_sigma(case), threshold=case["threshold"])
        # The logarithm of a tail z sigmas out moves by about z² times the widening.
        z = (case["threshold"] - case["linf_sensitivity"]) / case["sigma"]
        reach = (abs(z) + 1) * (abs(z) + 2 * case["linf_sensitivity"] / case["sigma"] + 1)
        exact = case["exact_threshold_delta"]
        # The first grid point past a threshold can be up to a step, 2^-39 sigmas, further out.
        least = exact * (1 - (WIDENING if z < 0 else (z + 1) * 2**-39))
        assert least <= delta <= max(exact * math.exp(reach * WIDENING), 5e-324), case


@pytest.mark.parametrize("kind", ["float64", "int64"])
def test_go_intervals(dp, kind):
    for case in go_cases(f"confidence_interval_{kind}"):
        mechanism = with_go_sigma(case)
        ends = dp.noise.confidence_interval(
            case["noised_value"], mechanism, alpha=case["alpha"], integer=kind == "int64"
        )
        lower, upper = case["exact_lower"], case["exact_upper"]
        slack = (upper - lower) / 2 * WIDENING + 2 * dp.noise.describe(mechanism).granularity
        if kind == "float64":
            slack += 4 * math.ulp(max(-lower, upper))
        else:
            slack = math.ceil(slack) * (case["regime"] == "extreme")
            lower, upper = max(lower, -INT64_MAX - 1), min(upper, INT64_MAX)
        assert min(lower - ends.lower, ends.upper - upper) >= 0, case
        assert max(lower - ends.lower, ends.upper - upper) <= slack, case


def closeness_vote(dp, case, variance_ratio=1.0):
    textbook = np.random.default_rng()
    sigma = math.sqrt(case["exact_variance"] * variance_ratio)
    return is_close_by_vote(
        lambda n: dp.noise.add_floats(np.full(n, case["raw_input"]), mechanism_of(case)).values,
        lambda n: textbook.normal(case["mean"], sigma, n),
        case,
    )


def test_the_first_closeness_vote(dp):
    assert closeness_vote(dp, reference_cases("closeness", mechanism="gaussian")[0])


@pytest.mark.system
def test_closeness_votes_reject_another_variance(dp):
    assert not closeness_vote(dp, reference_cases("closeness", mechanism="gaussian")[0], 1.2)


@pytest.mark.system
def test_all_closeness_votes(dp):
    for case in reference_cases("closeness", mechanism="gaussian"):
        assert closeness_vote(dp, case), case
