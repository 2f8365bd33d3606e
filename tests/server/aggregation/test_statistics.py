"""The noise, intervals and thresholds, seen through a server. Many like groups make a sample."""

import math
from fractions import Fraction

import numpy as np
import pytest
from scipy import optimize, stats

from tests.support.statistics import assert_mass_function, assert_rate, assert_rate_at_most
from tests.support.tables import GROUPS, like_groups

WAYS = {
    "laplace": {"epsilon": 2.0},
    "gaussian": {"epsilon": 2.0, "delta": 1e-3, "mechanism": "gaussian"},
    "rho": {"rho": 0.5},
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("metrics", [["users", "count", "sum", "mean"], ["sum"]], ids=str)
def test_intervals_cover_at_their_stated_rate_and_not_far_above(dp, way, metrics):
    # A mean near a bound is the hardest to cover, as the count's noise moves it most.
    values = [9.3] * 39 + [25]
    truth = {"users": 40, "count": 40, "sum": 9.3 * 39 + 10, "mean": (9.3 * 39 + 10) / 40}
    table = like_groups(
        dp, values, metrics=metrics, max_rows_per_group=2, bounds=(0, 10), alpha=0.1, **way
    )
    for column, noise in zip(table.columns, table.plan.noise, strict=True):
        true = truth[column.metric]
        misses = np.count_nonzero((true < column.lower) | (column.upper < true))
        assert_rate_at_most(misses, GROUPS, 0.1)
        # The most cautious of them misses over 3% of the time: 300, give or take 17.
        assert misses > 100, column.metric
        if noise.standard_deviation:
            # The kurtosis is under 7, so this is over seven standard errors.
            error = math.sqrt(np.mean((column.values - true) ** 2))
            assert error == pytest.approx(noise.standard_deviation, rel=0.09)


def test_each_total_gets_the_noise_that_its_share_and_the_caps_call_for(dp):
    table = like_groups(
        dp,
        [],
        metrics=["users", "count", "sum"],
        epsilon=4,
        max_groups_per_user=2,
        max_rows_per_group=3,
        bounds=(-50, 50),
        weights={"users": 2},
    )
    users, count, total = (column.values for column in table.columns)
    support = np.arange(-60, 61)
    assert_mass_function(users, support, stats.dlaplace.pmf(support, 2 / 2))
    assert_mass_function(count, support, stats.dlaplace.pmf(support, 1 / (2 * 3)))
    tenths = np.floor(10 * stats.laplace.cdf(total, scale=2 * 3 * 50 / 1))
    assert_mass_function(tenths, np.arange(10), [0.1] * 10)


@pytest.mark.parametrize("bounds", [(0, 10), (-10, 1), (9, 10)])
@pytest.mark.parametrize("weight", [0.2, 1, 5])
def test_a_count_never_makes_the_sum_noisier_than_its_own_share_would(dp, bounds, weight):
    plan = dp.aggregation.preview(
        metrics=["sum", "count"],
        epsilon=1 + weight,
        max_groups_per_user=1,
        max_rows_per_group=3,
        bounds=bounds,
        public_keys=["a"],
        weights={"sum": weight},
    )
    assert plan.noise[0].standard_deviation < math.sqrt(2) * 3 * 10 / weight


def test_gaussian_parts_together_stay_within_the_tables_epsilon_and_delta(dp):
    """Gaussians compose into one, whose exact curve Balle and Wang (2018) give."""
    plan = dp.aggregation.preview(
        metrics=["users", "count", "sum"],
        epsilon=1,
        delta=1e-6,
        max_groups_per_user=100,
        max_rows_per_group=3,
        bounds=(-50, 50),
    )
    moves = [
        10 * linf / n.standard_deviation for linf, n in zip((1, 3, 150), plan.noise, strict=True)
    ]
    mu = math.hypot(*moves)

    def excess(epsilon):
        cdf = stats.norm.cdf
        delta = cdf(mu / 2 - epsilon / mu) - math.exp(epsilon) * cdf(-mu / 2 - epsilon / mu)
        return delta + plan.parts[-1].delta - 1e-6

    assert [part.mechanism for part in plan.parts] == ["gaussian"] * 3 + ["threshold"]
    assert 0.9 < optimize.brentq(excess, 0.1, 2) <= 1
    assert plan.rho == pytest.approx(mu**2 / 2)


@pytest.mark.parametrize("epsilon", [0.1, 0.3, 1, 1 / 3, 7e-9, 123.456])
@pytest.mark.parametrize("mechanism", ["laplace", "discrete_gaussian"])
def test_the_parts_never_add_up_to_more_than_the_whole(dp, epsilon, mechanism):
    query = {"max_groups_per_user": 1, "max_rows_per_group": 2, "bounds": (0, 1)}
    metrics = ["variance", "p10", "median", "p90"]
    currency = "epsilon" if mechanism == "laplace" else "rho"
    plan = dp.aggregation.preview(
        metrics=metrics, delta=1e-7, mechanism=mechanism, **{currency: epsilon}, **query
    )
    for name, whole in ((currency, epsilon), ("delta", 1e-7)):
        spent = sum(Fraction(getattr(part, name) or 0) for part in plan.parts)
        assert whole * (1 - 1e-12) < spent <= min(Fraction(whole), Fraction(str(whole)))


@pytest.mark.parametrize("min_users", [1, 4])
def test_groups_pass_as_often_as_the_threshold_says(dp, min_users):
    query = {"metrics": ["users"], "epsilon": 1, "delta": 0.05, "min_users": min_users}
    plan = dp.aggregation.preview(max_groups_per_user=1, **query)

    def passing(people):
        return len(like_groups(dp, [0] * people, public=False, **query).keys)

    def odds(people):
        return stats.dlaplace.sf(plan.threshold - people - 1, 1)

    assert odds(min_users) <= 0.05 < odds(min_users + 1)
    assert odds(plan.reliable_users) >= 0.95
    assert passing(min_users - 1) == 0
    for people in (min_users, plan.threshold):
        assert_rate(passing(people), GROUPS, odds(people))


def test_a_percentile_misses_its_rank_by_no_more_than_its_margin(dp):
    table = like_groups(
        dp,
        np.arange(200) + 0.5,
        groups=300,
        metrics=["p10", "median"],
        epsilon=4,
        max_rows_per_group=1,
        bounds=(0, 1000),
    )
    for column, noise, rank in zip(table.columns, table.plan.noise, (20, 100), strict=True):
        misses = np.abs(np.round(column.values) - rank)
        # The margin allows for the worst rows. These are spread out, and get a third of it.
        assert_rate_at_most(np.count_nonzero(misses > noise.margin / 3), 300, 0.05)
        assert noise.margin < 45
        assert misses.any()
