from decimal import Decimal
from fractions import Fraction

import mpmath
import pytest

from epsilond import errors, events

RUN = events.Repeated(events.Gaussian(20), 100)


def true_delta(epsilon):
    """RUN is one Gaussian of deviation 2, whose curve is known (Balle and Wang, 2018)."""
    with mpmath.workdps(40):
        epsilon = mpmath.mpf(str(epsilon))
        below, above = mpmath.ncdf(0.25 - 2 * epsilon), mpmath.ncdf(-0.25 - 2 * epsilon)
        return Decimal(str(below - mpmath.exp(epsilon) * above))


def test_a_plan_costs_its_true_epsilon_once(dp, new_budget):
    name = new_budget(epsilon=3, delta=1e-5)
    preview = dp.budgets.preview(name, RUN, delta=1e-5)
    first = dp.budgets.charge_plan(name, RUN, delta=1e-5, request_id="run")
    again = dp.budgets.charge_plan(name, RUN, delta="0.000010", request_id="run")
    assert (first.replayed, again.replayed) == (False, True)
    assert preview.amount == first.amount == again.amount == dp.budgets.get(name).spent
    epsilon = first.amount.epsilon
    assert true_delta(epsilon) <= first.amount.delta == Decimal("1e-5")
    assert true_delta(epsilon * Decimal("0.99")) > Decimal("1e-5")
    with pytest.raises(errors.BudgetExhausted):
        dp.budgets.charge_plan(name, RUN, delta=1e-5)


def test_a_sampled_run_on_zcdp_costs_half_the_square_of_its_epsilon(dp, new_budget):
    run = events.dp_sgd(noise_multiplier=2, sampling_probability=0.01, steps=100)
    epsilon = Fraction(dp.accounting.epsilon(run, delta=2**-20).epsilon)
    paid = dp.budgets.charge_plan(new_budget(rho=1, delta=1e-5), run, delta=Decimal(2**-20)).amount
    assert epsilon**2 / 2 <= paid.rho <= epsilon**2 / 2 * (1 + Fraction("1e-13"))
    assert paid.delta == Decimal(2**-20)


def test_gaussians_on_zcdp_cost_their_own_rho_rounded_up(dp, new_budget):
    plan = events.Composed([RUN, events.Gaussian(3), events.Repeated(events.Zcdp(0.1), 3)])
    paid = dp.budgets.charge_plan(new_budget(rho=1), plan).amount
    truth = Fraction(100, 800) + Fraction(1, 18) + Fraction(3, 10)
    assert truth <= paid.rho <= truth + Fraction("1e-15")
    assert paid.delta == 0


def test_a_stated_guarantee_is_charged_as_it_is_to_each_window(dp, new_budget):
    name = new_budget(epsilon=1, delta=1e-6, per_window=True)
    dp.budgets.charge_plan(name, events.EpsilonDelta(epsilon=0.1, delta=1e-7), windows=["a", "b"])
    assert [str(w.spent) for w in dp.budgets.get(name).windows] == ["epsilon 0.1, delta 1e-7"] * 2


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (events.Gaussian(1), events.Laplace(1)),
        (
            events.Composed([events.Gaussian(100)] * 99 + [events.Gaussian(9)]),
            events.Composed([events.Gaussian(100)] * 99 + [events.Gaussian(1)]),
        ),
    ],
    ids=["kind", "past the stored text"],
)
def test_one_plan_does_not_pay_for_another(dp, new_budget, first, second):
    name = new_budget(rho=9)
    dp.budgets.charge_plan(name, first, request_id="run")
    with pytest.raises(errors.RequestIdReused):
        dp.budgets.charge_plan(name, second, request_id="run")
    assert len(next(dp.budgets.history(name)).parameters) <= 2000


@pytest.mark.parametrize(
    ("currency", "event", "options", "message"),
    [
        ("epsilon", RUN, {}, "^plan.delta: is required"),
        ("epsilon", RUN, {"delta": 0}, "no finite cost"),
        ("rho", events.Gaussian(0), {}, "no finite cost"),
        ("epsilon", RUN, {"delta": 1e-6, "accountant": "absent"}, "^plan.accountant: no account"),
    ],
)
def test_a_plan_without_a_price_is_refused(dp, new_budget, currency, event, options, message):
    name = new_budget(delta=0.1, **{currency: 100})
    with pytest.raises(errors.InvalidArgument, match=message):
        dp.budgets.charge_plan(name, event, **options)
    assert dp.budgets.get(name).charge_count == 0
