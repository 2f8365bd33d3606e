"""Figures stay true when bounds or caps are far wider than the rows need."""

import numpy as np
import pytest

from tests.support.statistics import assert_rate_at_most
from tests.support.tables import like_groups, misses

PRICES = np.random.default_rng(0).lognormal(np.log(22), 0.5, 100_000)
# A true margin is then missed too seldom for any run to see it.
SURE = {"epsilon": 1, "alpha": 1e-12, "max_rows_per_group": 1}


def rank_misses(values, share, drawn):
    values = np.sort(values)
    below, through = values.searchsorted(drawn, "left"), values.searchsorted(drawn, "right")
    return np.maximum(np.maximum(below - share * len(values), share * len(values) - through), 0)


@pytest.mark.parametrize(
    ("values", "bounds"),
    [
        (PRICES, (0, 1e4)),
        (PRICES, (0, 1e6)),
        (PRICES, (0, 1e7)),
        (PRICES, (-1e8, 1e8)),
        (-PRICES, (-1e8, -1)),
        (PRICES + 1e12, (1e12 - 1e8, 1e12 + 1e8)),
        (PRICES * 1e-200, (-1e100, 1e100)),
        (PRICES.round(2), (0, 1e8)),
    ],
)
def test_a_median_is_within_its_margin_whatever_the_bounds(dp, values, bounds):
    table = like_groups(dp, values, groups=1, metrics=["median"], bounds=bounds, **SURE)
    (drawn,), (noise,) = table.columns[0].values, table.plan.noise
    assert rank_misses(values, 0.5, drawn) <= noise.margin < 75
    assert abs(drawn - np.median(values)) < 0.01 * np.ptp(np.percentile(values, [25, 75]))


@pytest.mark.parametrize("tie", [19.99, 1 / 3, 0.0, -5e-324, -1e9])
def test_a_large_tie_comes_back_exactly(dp, tie):
    values = [tie] * 800 + [tie - 1, tie + 1] * 20
    table = like_groups(dp, values, groups=1, metrics=["median"], bounds=(-1e9, 1e9), **SURE)
    assert table.groups[0]["median"].value == tie


def test_a_small_tie_at_a_short_decimal_comes_back_exactly(dp):
    """Any other value misses by 20 rows, and all weigh under 2^18 times what the tie does."""
    query = SURE | {"metrics": ["median"], "bounds": (0, 200)}
    (column,) = like_groups(dp, [19.99] * 40, groups=200, **query).columns
    assert_rate_at_most(np.count_nonzero(column.values != 19.99), 200, 2**18 * np.exp(-20))


@pytest.mark.parametrize("way", [{"epsilon": 1}, {"rho": 0.125}], ids=str)
@pytest.mark.parametrize("heavy", ["p10", "median"])
def test_percentiles_with_uneven_weights_are_in_order_and_within_their_margins(dp, way, heavy):
    values, shares = np.arange(400) + 0.5, {"p90": 0.9, "p10": 0.1, "median": 0.5}
    query = {"max_rows_per_group": 1, "bounds": (0, 400), "weights": {heavy: 10_000}}
    table = like_groups(dp, values, groups=400, metrics=list(shares), **query, **way)
    drawn = {column.metric: column.values for column in table.columns}
    assert ((drawn["p10"] <= drawn["median"]) & (drawn["median"] <= drawn["p90"])).all()
    (margin,) = (noise.margin for noise in table.plan.noise if noise.metric == heavy)
    missed = rank_misses(values, shares[heavy], drawn[heavy]) > margin
    assert_rate_at_most(np.count_nonzero(missed), 400, 0.05)


@pytest.mark.parametrize("bounds", [(0, 1e12), (-1e12, 1e12), (-1e100, 30)], ids=str)
@pytest.mark.parametrize("epsilon", [1, 1e15])
def test_sums_and_means_are_covered_when_every_value_is_rounded_far(dp, bounds, epsilon):
    """The grid's step is 32 or more. At the large epsilon, rounding is all the error there is."""
    query = {"metrics": ["sum", "mean"], "max_rows_per_group": 1, "bounds": bounds}
    table = like_groups(dp, [22.3] * 50, groups=1000, epsilon=epsilon, **query)
    for column, noise, true, rows in zip(
        table.columns, table.plan.noise, (22.3 * 50, 22.3), (1, 50), strict=True
    ):
        missed = (true < column.lower) | (column.upper < true)
        missed |= abs(column.values - true) * rows > noise.margin
        assert_rate_at_most(np.count_nonzero(missed), 1000, 0.05)


def test_a_variance_is_rounded_by_no_more_than_the_docs_say(dp):
    query = {"metrics": ["variance"], "max_rows_per_group": 1, "bounds": (0, 1e6)}
    table = like_groups(dp, PRICES, groups=1, epsilon=1e15, **query)
    assert abs(table.groups[0]["variance"].value - PRICES.var()) < 1e6**2 * 2**-33


def test_a_sum_is_covered_when_its_noise_saturates(dp):
    caps = {"max_groups_per_user": 10_000, "max_rows_per_group": 1_000_000}
    values = [1.0] * 100
    table = like_groups(dp, values, groups=500, metrics=["sum"], bounds=(0, 1), epsilon=1, **caps)
    assert_rate_at_most(misses(table.columns[0], 100), 500, 0.05)
