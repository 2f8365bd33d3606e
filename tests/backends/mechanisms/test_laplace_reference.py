"""The cases of Google's differential-privacy library, through a real server."""

import math

import numpy as np
import pytest
from scipy import stats

from epsilond import Laplace, errors
from epsilond.v1 import noise_pb2, noise_pb2_grpc
from tests.support.needs import reference_cases
from tests.support.statistics import assert_rate, assert_rate_at_most, is_close_by_vote
from tests.support.wire import refused

PARAMETERS = ("epsilon", "delta", "l0_sensitivity", "linf_sensitivity")
INT64_MAX = 2**63 - 1


def mechanism_of(case):
    return Laplace(**{name: case[name] for name in PARAMETERS})


def pitfall(name):
    return reference_cases("noise_pitfalls", id=name, mechanism="laplace")


def widening(case):
    """The most by which the grid can widen the noise: one step on top of linf."""
    return 1 + case["l0_sensitivity"] / case["epsilon"] / 2**39 + 2**-32


def test_sample_statistics(dp):
    # The tolerances are 4.4 standard errors. At four times the samples that is 8.8: under 1e-17.
    for case in reference_cases("laplace", op="sample_statistics"):
        values = np.full(4 * case["number_of_samples"], case["value"])
        noised = dp.noise.add_floats(values, mechanism_of(case)).values
        assert noised.mean() == pytest.approx(case["mean"], abs=case["mean_abs_tolerance"])
        assert noised.var() == pytest.approx(case["variance"], abs=case["variance_abs_tolerance"])


@pytest.mark.parametrize("kind", ["float64", "int64"])
def test_outputs_are_multiples_of_the_granularity(dp, kind):
    add = dp.noise.add_floats if kind == "float64" else dp.noise.add_ints
    values = np.random.default_rng(0).uniform(-1e6, 1e6, 1000).astype(kind)
    for case in reference_cases("laplace", op=f"output_multiple_of_{kind}"):
        given = {"l0_sensitivity": 1, "linf_sensitivity": case["l1_sensitivity"]}
        if case["epsilon"] < 2**-50:
            with pytest.raises(errors.InvalidArgument, match="epsilon"):
                Laplace(epsilon=case["epsilon"], **given)
            continue
        noised = add(values, Laplace(epsilon=case["epsilon"], **given)).values
        # At the least epsilon the scale is 2^60, and one integer in 6,000 saturates upward.
        is_saturated = noised == INT64_MAX
        assert_rate_at_most(is_saturated.sum(), len(noised), math.exp(-8) / 2)
        assert not (noised[~is_saturated] % case["granularity"]).any()


def test_thresholds_and_their_deltas(dp):
    for case in reference_cases("laplace", op="threshold"):
        threshold = dp.noise.threshold(mechanism_of(case), threshold_delta=case["threshold_delta"])
        assert threshold == pytest.approx(case["threshold"], abs=case["abs_tolerance"])
    for case in reference_cases("laplace", op="delta_for_threshold"):
        delta = dp.noise.delta_for_threshold(mechanism_of(case), threshold=case["threshold"])
        assert delta == pytest.approx(case["threshold_delta"], rel=case["rel_tolerance"], abs=0)
        assert delta >= case["exact_threshold_delta"]


@pytest.mark.parametrize("kind", ["float64", "int64"])
def test_intervals(dp, kind):
    for case in reference_cases("laplace", op=f"confidence_interval_{kind}", rejected=None):
        ends = dp.noise.confidence_interval(
            case["noised_value"], mechanism_of(case), alpha=case["alpha"], integer=kind == "int64"
        )
        exact = (case["exact_lower"], case["exact_upper"])
        if kind == "float64":
            exact = pytest.approx(exact, rel=case["rel_tolerance"])
        assert (ends.lower, ends.upper) == exact


def test_the_server_itself_refuses_each_bad_case_by_its_field(channel):
    stub = noise_pb2_grpc.NoiseServiceStub(channel)
    good = {"epsilon": 0.1, "delta": 0, "l0_sensitivity": 1, "linf_sensitivity": 1, "alpha": 0.5}
    for case in reference_cases("laplace", rejected=True):
        (bad,) = [name for name in good if case[name] != good[name]]
        request = noise_pb2.GetConfidenceIntervalsRequest(
            mechanism={"backend": "laplace"} | {name: case[name] for name in PARAMETERS},
            alpha=case["alpha"],
            **{"ints" if case["op"].endswith("int64") else "floats": {"values": [0]}},
        )
        with refused(bad if bad == "alpha" else f"mechanism.{bad}"):
            stub.GetConfidenceIntervals(request)


def test_go_thresholds(dp):
    for case in reference_cases("go_outputs", mechanism="laplace", op="threshold"):
        threshold = dp.noise.threshold(mechanism_of(case), threshold_delta=case["threshold_delta"])
        exact, linf = case["exact_threshold"], case["linf_sensitivity"]
        slack = (abs(exact - linf) + 2 * linf) * (widening(case) - 1)
        assert exact - (slack if exact < linf else 0) <= threshold <= exact + slack, case


def test_go_deltas_for_thresholds(dp):
    for case in reference_cases("go_outputs", mechanism="laplace", op="delta_for_threshold"):
        delta = dp.noise.delta_for_threshold(mechanism_of(case), threshold=case["threshold"])
        linf, wider = case["linf_sensitivity"], widening(case)
        scale = case["l0_sensitivity"] * linf / case["epsilon"]
        distance = case["threshold"] - linf * wider
        per_key = max(stats.laplace.sf(distance, scale=[scale, scale * wider]))
        most = stats.binom.sf(0, case["l0_sensitivity"], per_key) * (1 + 1e-9)
        least = case["exact_threshold_delta"] / (wider if distance < 0 else 1)
        assert least <= delta <= max(most, 5e-324), case


@pytest.mark.parametrize("kind", ["float64", "int64"])
def test_go_intervals(dp, kind):
    for case in reference_cases(
        "go_outputs", mechanism="laplace", op=f"confidence_interval_{kind}"
    ):
        mechanism, value = mechanism_of(case), case["noised_value"]
        ends = dp.noise.confidence_interval(
            value, mechanism, alpha=case["alpha"], integer=kind == "int64"
        )
        lower, upper = case["exact_lower"], case["exact_upper"]
        slack = (upper - lower) / 2 * (widening(case) - 1)
        slack += 2 * dp.noise.describe(mechanism).granularity
        if kind == "int64":
            lower, upper = max(lower, -INT64_MAX - 1), min(upper, INT64_MAX)
            slack = math.ceil(slack) if case["regime"] == "extreme" else 0
        else:
            slack += 4 * math.ulp(max(abs(lower), abs(upper)))
        assert 0 <= lower - ends.lower <= slack, case
        assert 0 <= ends.upper - upper <= slack, case


def test_an_l1_sensitivity_past_int64_gets_its_full_noise(dp):
    for case in pitfall("l1_overflow") + pitfall("l1_overflow_to_zero"):
        noised = dp.noise.add_ints(np.zeros(5000, int), mechanism_of(case)).values
        # The scale is 2^64, so this share of outputs saturates.
        assert_rate(np.isin(noised, [INT64_MAX, -INT64_MAX - 1]).sum(), 5000, math.exp(-0.5))


def test_large_values_neither_wrap_nor_overflow(dp):
    (case,) = pitfall("output_wraps")
    values = np.full(case["number_of_samples"], case["value"])
    assert dp.noise.add_ints(values, mechanism_of(case)).values.min() > INT64_MAX - 100
    (case,) = pitfall("large_value")
    assert dp.noise.add_floats([case["value"]], mechanism_of(case)).values == [case["value"]]


def test_thresholds_survive_a_huge_l0(dp):
    for case in pitfall("threshold_cancellation"):
        threshold = dp.noise.threshold(mechanism_of(case), threshold_delta=case["threshold_delta"])
        assert 1 <= threshold / case["exact_threshold"] <= widening(case)


def test_a_threshold_of_nan_is_refused(dp):
    (case,) = pitfall("nan_accepted")
    with pytest.raises(errors.InvalidArgument, match="threshold: must be finite"):
        dp.noise.delta_for_threshold(mechanism_of(case), threshold=case["threshold"])


def test_intervals_cover_when_the_grid_is_coarse(dp):
    (case,) = pitfall("granularity_widens_noise")
    mechanism, count = mechanism_of(case), case["number_of_samples"]
    noised = dp.noise.add_floats(np.zeros(count), mechanism).values
    ends = dp.noise.confidence_intervals(noised, mechanism, alpha=case["alpha"])
    assert_rate_at_most(((ends.lower > 0) | (ends.upper < 0)).sum(), count, case["alpha"])


def test_rounded_noise_is_held_to_the_threshold_delta(dp):
    (case,) = pitfall("rounded_noise_against_threshold")
    mechanism, count, delta = mechanism_of(case), case["number_of_samples"], case["threshold_delta"]
    keys = [str(key) for key in range(count)]
    released = dp.noise.release_histogram(
        keys, np.full(count, case["value"]), mechanism, threshold_delta=delta, integer=True
    )
    assert_rate_at_most(len(released.keys), count, delta)
    claimed = dp.noise.delta_for_threshold(mechanism, threshold=case["go_result"], integer=True)
    assert claimed == pytest.approx(case["exact_fraction"], rel=1e-9)


def closeness_vote(dp, case, variance_ratio=1.0):
    textbook = np.random.default_rng()
    scale = math.sqrt(case["variance"] * variance_ratio / 2)
    return is_close_by_vote(
        lambda n: dp.noise.add_floats(np.full(n, case["raw_input"]), mechanism_of(case)).values,
        lambda n: textbook.laplace(case["mean"], scale, n),
        case,
    )


@pytest.mark.system
def test_closeness_votes(dp):
    for case in reference_cases("closeness", mechanism="laplace"):
        assert closeness_vote(dp, case), case


@pytest.mark.system
def test_closeness_votes_reject_another_variance(dp):
    assert not closeness_vote(dp, reference_cases("closeness", mechanism="laplace")[0], 1.2)
