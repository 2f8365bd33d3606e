"""A budget's own figures as the amounts of a release: what remains, and equal shares of it."""

import math
from decimal import Decimal, localcontext
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from epsilond import DiscreteGaussian, Gaussian, KeySelection, errors, events
from epsilond.values.budgets import Amount
from tests.support.ledgers import laplace

ONE_EACH = {"l0_sensitivity": 1, "linf_sensitivity": 1}
ROWS = {"privacy_ids": [1, 2], "keys": ["a", "a"], "values": [1.0, 2.0]}
CAPS = {"max_groups_per_user": 1, "max_rows_per_group": 1, "bounds": (0, 5)}


def loss(amount):
    return {"epsilon": amount.epsilon} if amount.rho is None else {"rho": amount.rho}


def with_laplace(dp, name, amount):
    dp.noise.add_ints([5], laplace(amount.epsilon), budget=name)


def with_gaussian(dp, name, amount):
    delta = None if amount.rho else amount.delta
    dp.noise.add_ints([5], Gaussian(**loss(amount), delta=delta, **ONE_EACH), budget=name)


def histogram(dp, name, amount):
    noise = laplace(amount.epsilon)
    dp.noise.release_histogram(["a"], [5], noise, threshold_delta=amount.delta, budget=name)


def keys(dp, name, amount):
    selection = KeySelection(**loss(amount), delta=amount.delta, l0_sensitivity=30)
    dp.noise.select_keys(["a"], [5], selection, budget=name)


def top(dp, name, amount):
    dp.noise.select_top(["a", "b"], [1, 2], epsilon=amount.epsilon, sensitivity=1, budget=name)


def table(dp, name, amount):
    privacy = loss(amount) | {"delta": amount.delta}
    dp.aggregation.aggregate(**ROWS, **CAPS, **privacy, metrics=["users", "sum"], budget=name)


def pure_table(dp, name, amount):
    query = {"epsilon": amount.epsilon, "metrics": ["count"], "public_keys": ["a"]}
    dp.aggregation.aggregate(**ROWS, **CAPS, **query, budget=name)


def plan(dp, name, amount):
    stated = events.EpsilonDelta(epsilon=amount.epsilon or 0, delta=amount.delta)
    dp.budgets.charge_plan(name, events.Zcdp(amount.rho) if amount.rho else stated)


TAKE_RHO = [with_gaussian, keys, table]
RELEASES = [*TAKE_RHO, with_laplace, histogram, top, pure_table]


@pytest.fixture
def used_budget(dp, new_budget):
    """Each figure that it has left is a little less than the nearest float would be charged."""

    def make(currency):
        left = {currency: Decimal("0.96666666666666667"), "delta": Decimal("9.9999999999999999e-7")}
        assert all(Decimal(repr(float(figure))) > figure for figure in left.values())
        return new_budget(**left)

    return make


def test_what_remains_after_a_thirtieth_can_be_spent(dp, new_budget):
    name = new_budget(epsilon=1)
    dp.noise.add_ints([5], laplace(1 / 30), budget=name)
    left = dp.budgets.get(name).remaining.epsilon
    assert not dp.budgets.preview(name, laplace(float(left))).fits
    assert dp.budgets.preview(name, laplace(left)).fits
    dp.noise.add_ints([5], laplace(left), budget=name)
    assert dp.budgets.get(name).remaining.epsilon == Decimal("7e-17")


@pytest.mark.parametrize(
    ("currency", "release"),
    [*(("epsilon", release) for release in RELEASES), *(("rho", release) for release in TAKE_RHO)],
)
def test_what_remains_fits_any_release(dp, used_budget, currency, release):
    name = used_budget(currency)
    release(dp, name, dp.budgets.get(name).remaining)
    assert getattr(dp.budgets.get(name).remaining, currency) < Decimal("2e-16")


def test_what_remains_can_be_previewed(dp, used_budget):
    name = used_budget("epsilon")
    left = dp.budgets.get(name).remaining
    assert dp.budgets.preview(name, laplace(left.epsilon), threshold_delta=left.delta).fits
    previewed = dp.aggregation.preview(metrics=["users"], **CAPS, **loss(left), delta=left.delta)
    assert previewed.epsilon == 0.9666666666666666


@pytest.mark.parametrize("currency", ["epsilon", "rho"])
def test_a_plan_is_never_charged_less_than_it_states(dp, used_budget, currency):
    name = used_budget(currency)
    left = dp.budgets.get(name).remaining
    with pytest.raises(errors.BudgetExhausted, match="rounding error"):
        plan(dp, name, left)
    plan(dp, name, left.share(1))
    assert getattr(dp.budgets.get(name).spent, currency) == getattr(left.share(1), currency)


@given(st.decimals(min_value="1e-12", max_value=1, places=30))
def test_an_event_takes_the_smallest_float_that_costs_no_less(figure):
    stated = events.EpsilonDelta(epsilon=figure, delta=figure)
    for taken in (stated.epsilon, stated.delta, events.Zcdp(figure).rho):
        assert Decimal(repr(math.nextafter(taken, 0))) < figure <= Decimal(repr(taken))


def test_a_loss_too_small_for_a_float_keeps_its_sign():
    assert events.Zcdp(Decimal("1e-400")).rho > 0
    with pytest.raises(errors.InvalidArgument, match="rho: must be at least 0"):
        events.Zcdp(Decimal("-1e-400"))


@pytest.mark.parametrize("release", [*RELEASES, plan])
@pytest.mark.parametrize("terms", [{"epsilon": 2}, {"rho": 0.02}], ids=str)
def test_equal_shares_all_fit(dp, new_budget, terms, release):
    name = new_budget(**terms, delta=2e-6)
    share = dp.budgets.get(name).remaining.share(3)
    for _ in range(3):
        release(dp, name, share)


def test_december_fits_or_is_told_what_to_do(dp, new_budget):
    def months(name, rho, count):
        for _ in range(count):
            dp.noise.add_ints([5], DiscreteGaussian(rho=rho, **ONE_EACH), budget=name)

    name = new_budget(rho=0.02)
    months(name, dp.budgets.get(name).remaining.share(12).rho, 12)
    assert dp.budgets.get(name).remaining.rho < Decimal("1e-12")

    name = new_budget(rho=0.02)
    months(name, 0.02 / 12, 11)
    with pytest.raises(errors.BudgetExhausted, match=r"rounding error.*rho 0.00166666666666,"):
        months(name, 0.02 / 12, 1)
    with pytest.raises(errors.BudgetExhausted, match=r"left$"):
        months(name, 0.0017, 1)
    months(name, 0.00166666666666, 1)


@given(st.decimals(min_value="1e-12", max_value="1e6", places=30))
def test_a_decimal_becomes_the_largest_float_that_costs_no_more(figure):
    epsilon = laplace(figure).epsilon
    assert Decimal(repr(epsilon)) <= figure < Decimal(repr(math.nextafter(epsilon, math.inf)))


@given(st.floats(min_value=1e-12, max_value=1e12))
def test_a_float_and_its_shortest_decimal_are_one_request(figure):
    assert laplace(Decimal(repr(figure))).epsilon == laplace(figure).epsilon == figure


@pytest.mark.parametrize("figure", ["NaN", "sNaN", "Infinity", "1e400", "-1e-400", "0"])
def test_a_decimal_that_is_no_epsilon_is_refused(figure):
    with pytest.raises(errors.InvalidArgument, match="epsilon: must be"):
        laplace(Decimal(figure))


@given(st.decimals(min_value=0, max_value=1000, places=30), st.integers(1, 10**6))
def test_shares_fit_as_floats_too_and_waste_next_to_nothing(whole, count):
    with localcontext(prec=3):  # The caller's own context must not matter.
        share = Amount(rho=whole, delta=whole).share(count)
    rho, delta, epsilon = (
        Fraction(repr(float(x))) for x in (share.rho, share.delta, share.epsilon)
    )
    for price in (rho, delta, epsilon**2 / 2):
        assert Fraction(whole) * (1 - Fraction(1, 10**10)) <= count * price <= whole


@pytest.mark.parametrize("count", [0, -1, 2.5, True])
def test_a_count_of_shares_is_a_positive_integer(count):
    with pytest.raises(errors.InvalidArgument, match="count: must be"):
        Amount(epsilon=Decimal(1), delta=Decimal(0)).share(count)
