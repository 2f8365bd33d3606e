"""Figures hold among the groups that are released, however few of their size are."""

import math

import numpy as np
import pytest

from epsilond import Client
from tests.support.statistics import FALSE_ALARM, assert_rate_at_most
from tests.support.tables import like_groups, misses

ONE_ROW = {"max_groups_per_user": 1, "max_rows_per_group": 1, "bounds": (0, 100)}
WAYS = {
    "laplace": {"epsilon": 2.0, "delta": 0.01, "mechanism": "discrete_laplace"},
    "gaussian": {"rho": 0.1, "delta": 0.01},
}


def assert_unbiased(column, truth, deviation):
    """Chernoff's bound for a mean of Laplace draws, which holds for lighter tails too."""
    count = len(column.values)
    reach = math.sqrt(4 * math.log(2 / FALSE_ALARM) / count)
    assert reach < 1, "too few groups for the bound"
    assert abs(column.values.mean() - truth) <= reach * deviation


def test_sums_of_groups_under_the_threshold_are_unbiased_and_covered(dp):
    query = {"metrics": ["sum"], "epsilon": 1, "delta": 1e-6, **ONE_ROW}
    table = like_groups(dp, [20] * 20, groups=30_000, public=False, **query)
    (column,), (noise,) = table.columns, table.plan.noise
    assert_unbiased(column, 400, noise.standard_deviation)
    assert_rate_at_most(misses(column, 400), len(table.keys), 0.05)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("size", ["one person", "at the threshold"])
@pytest.mark.parametrize(
    "query",
    [
        {"metrics": ["users", "count"]},
        {"metrics": ["sum", "mean"], "weights": {"users": 0.5, "sum": 5}},
        {"metrics": ["mean"], "weights": {"sum": 4}},
        {"metrics": ["sum"], "bounds": (0, 1e8), "weights": {"sum": 3}},
    ],
    ids=lambda query: "+".join(query["metrics"]),
)
def test_intervals_cover_among_released_groups(dp, way, size, query):
    query = ONE_ROW | way | query
    is_small = size == "one person"
    people = 1 if is_small else dp.aggregation.preview(**query).threshold
    table = like_groups(
        dp, [2] * people, groups=60_000 if is_small else 2000, public=False, **query
    )
    truth = {"users": people, "count": people, "sum": 2 * people, "mean": 2}
    shown = len(table.keys)
    assert shown > 150
    for column, noise in zip(table.columns, table.plan.noise, strict=True):
        true = truth[column.metric]
        missed = (true < column.lower) | (column.upper < true)
        if not is_small:
            # From the threshold up, the plan's margin holds too.
            missed |= abs(column.values - true) * (people if noise.per_row else 1) > noise.margin
        assert_rate_at_most(np.count_nonzero(missed), shown, 0.05)
        if is_small and column.metric in ("count", "sum"):
            assert_unbiased(column, true, noise.standard_deviation)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_only_intervals_that_reach_the_threshold_are_widened(dp, way):
    query = ONE_ROW | way | {"metrics": ["users", "mean"], "min_users": 3}
    plan = dp.aggregation.preview(**query)
    table = like_groups(dp, [50] * (plan.reliable_users + 1), groups=500, public=False, **query)
    (users, mean), margin = table.columns, plan.noise[0].margin
    is_clear = users.values - margin > plan.threshold
    assert 0 < is_clear.sum() < len(is_clear)
    assert (users.upper == users.values + margin).all()
    assert (users.lower == np.where(is_clear, users.values - margin, users.lower.clip(max=3))).all()
    assert users.lower.max(where=~is_clear, initial=0) == 3
    assert ((mean.upper - mean.lower < 100) == is_clear).all()


@pytest.mark.parametrize(
    ("metrics", "change", "parts"),
    [
        (["sum"], {}, ["users", "sum"]),
        (["mean", "variance"], {}, ["users", "sum", "squares"]),
        (["sum", "mean"], {"bounds": (-5, 5)}, ["users", "sum"]),
        (["sum", "variance"], {}, ["users", "count", "sum", "squares"]),
        (["count"], {}, ["users", "count"]),
        (["count", "sum", "mean"], {"public_keys": ["a"]}, ["users", "sum"]),
    ],
)
def test_one_row_a_group_pays_for_a_count_only_where_bias_calls_for_it(dp, metrics, change, parts):
    query = ONE_ROW | WAYS["laplace"] | change
    plan = dp.aggregation.preview(metrics=metrics, weights={"users": 2}, **query)
    assert [part.name for part in plan.parts if part.name != "keys"] == parts


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_reliable_users_are_released_as_often_as_the_plan_says(dp, way):
    query = ONE_ROW | way | {"metrics": ["count", "sum"], "weights": {"sum": 4}, "min_users": 2}
    people = dp.aggregation.preview(**query).reliable_users
    table = like_groups(dp, [0] * people, groups=2000, public=False, **query)
    assert_rate_at_most(2000 - len(table.keys), 2000, 0.05)


@pytest.mark.system
@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_intervals_cover_among_the_groups_that_truncation_keeps(way):
    """Every group is far above the threshold, and only the luckiest fiftieth fit."""
    query = ONE_ROW | way | {"metrics": ["users", "count", "median"]}
    with Client.embedded(ledger="none", max_quantiles=200) as dp:
        table = like_groups(dp, [2] * 60, public=False, **query)
    users, count, _ = table.columns
    assert table.truncated
    assert table.plan.reliable_users < 30
    # Given the largest that was cut, the groups above it are independent.
    assert_rate_at_most(misses(users, 60), 200, 0.05)
    assert_rate_at_most(misses(count, 60), 200, 0.05)
