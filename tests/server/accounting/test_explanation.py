import math

import pytest
from scipy import stats

from epsilond import errors, events
from tests.support import privacy_curves as exact


def test_the_privacy_curve_follows_the_exact_one(dp):
    points = dp.accounting.privacy_curve(events.Gaussian(2)).points
    assert (points[0].delta, points[-1].delta) == (1e-12, 1e-2)
    for point in points:
        truth = exact.gaussian_epsilon(0.5, point.delta)
        assert point.lower_bound <= truth <= point.epsilon <= 1.001 * truth


def test_given_deltas_keep_their_order_and_flag_what_is_unbounded(dp):
    points = dp.accounting.privacy_curve(events.Gaussian(2), deltas=[0.1, 0, 1]).points
    assert [(p.delta, p.unbounded) for p in points] == [(0.1, False), (0, True), (1, False)]


def test_only_default_deltas_are_left_out_where_the_accountant_cannot_resolve_them(dp):
    run = events.dp_sgd(noise_multiplier=8, sampling_probability=0.01, steps=10_000)
    assert dp.accounting.privacy_curve(run, accountant="pld").points[0].delta == 3e-11
    with pytest.raises(errors.LimitExceeded):
        dp.accounting.privacy_curve(run, accountant="pld", deltas=[1e-12, 1e-5])


def test_the_training_curve_follows_the_exact_one_from_start_to_end(dp):
    run = {"noise_multiplier": 20, "sampling_probability": 1, "steps": 400, "delta": 1e-5}
    start, *points = dp.accounting.training_curve(**run, group_size=2).points
    assert (start.steps, start.epsilon, points[-1].steps) == (0, 0, 400)
    for point in points:
        truth = exact.gaussian_epsilon(math.sqrt(point.steps) / 10, 1e-5)
        assert truth <= point.epsilon <= 1.001 * truth


def test_a_checkpoint_costs_what_a_run_of_that_length_does(dp):
    step = {"noise_multiplier": 2, "sampling_probability": 0.01}
    (point,) = dp.accounting.training_curve(**step, steps=900, delta=1e-5, checkpoints=[300]).points
    shorter = dp.accounting.epsilon(events.dp_sgd(**step, steps=300), delta=1e-5)
    assert point.epsilon == shorter.epsilon
    with pytest.raises(errors.InvalidArgument, match=r"checkpoints\[0\]"):
        dp.accounting.training_curve(**step, steps=900, delta=1e-5, checkpoints=[901])


@pytest.mark.parametrize("shift", [0.01, 1, 5, 50])
def test_the_attack_curve_is_just_above_the_likelihood_ratio_test(dp, shift):
    for point in dp.accounting.attack_curve(events.Gaussian(1 / shift)).points:
        truth = stats.norm.cdf(stats.norm.ppf(point.false_positive_rate) + shift)
        assert truth <= point.true_positive_rate <= min(1, 1.005 * truth)


def test_the_attack_on_a_guarantee_has_its_two_straight_pieces(dp):
    event = events.EpsilonDelta(epsilon=math.log(3), delta=0.01)
    curve = dp.accounting.attack_curve(event, false_positive_rates=[0, 0.1, 0.69, 1])
    for point, truth in zip(curve.points, [0.01, 0.31, 0.9, 1], strict=True):
        assert truth * (1 - 1e-15) <= point.true_positive_rate <= 1.005 * truth


def test_a_looser_accountant_allows_the_attacker_more(dp):
    how = {"false_positive_rates": [1e-3], "accountant": "rdp"}
    (point,) = dp.accounting.attack_curve(events.Gaussian(1), **how).points
    assert stats.norm.cdf(stats.norm.ppf(1e-3) + 1) < point.true_positive_rate < 0.1
