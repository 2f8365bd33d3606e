import asyncio
from decimal import Decimal
from fractions import Fraction

import grpc
import numpy as np
import pytest

from epsilond import AsyncClient, Gaussian, errors
from epsilond.v1 import noise_pb2, noise_pb2_grpc
from tests.support.ledgers import laplace, run_sql
from tests.support.wire import refused


def gaussian(**privacy):
    return Gaussian(l0_sensitivity=1, linf_sensitivity=1, **privacy)


def spent(dp, name):
    amount = dp.budgets.get(name).spent
    return Fraction(amount.epsilon if amount.rho is None else amount.rho), Fraction(amount.delta)


@pytest.mark.parametrize(
    ("allowance", "amounts"), [(1, [0.1, 0.9]), (1, [0.1] * 10), (0.3, [0.1, 0.2])]
)
def test_decimals_fill_a_budget_exactly(dp, new_budget, allowance, amounts):
    name = new_budget(epsilon=allowance)
    for epsilon in amounts:
        dp.noise.add_ints([5], laplace(epsilon), budget=name)
    assert dp.budgets.get(name).remaining.epsilon == 0
    with pytest.raises(errors.BudgetExhausted):
        dp.noise.add_ints([5], laplace(2.0**-50), budget=name)


@pytest.mark.parametrize("epsilon", [0.1, 0.3, 1 / 3])
def test_the_noise_gives_no_more_than_was_charged(dp, new_budget, epsilon):
    name = new_budget(epsilon=1)
    dp.noise.add_floats([5], laplace(epsilon), budget=name)
    drawn = dp.noise.describe(laplace(epsilon))
    assert 1 / Fraction(drawn.scale) <= spent(dp, name)[0] == Fraction(repr(epsilon))


def test_exhaustion_says_what_was_asked_and_what_is_left(dp, new_budget):
    name = new_budget(epsilon=1, delta=1e-6)
    dp.noise.add_ints([5], laplace(0.75), budget=name)
    with pytest.raises(errors.BudgetExhausted, match=r"epsilon 0\.5,.* epsilon 0\.25,") as caught:
        dp.noise.add_ints([5], laplace(0.5), budget=name, request_id="id")
    assert caught.value.details == {
        "budget": name,
        "request_id": "id",
        "asked_epsilon": "0.5",
        "asked_delta": "0",
        "remaining_epsilon": "0.25",
        "remaining_delta": "0.000001",
    }
    # A refusal uses up neither budget nor the id.
    assert not dp.noise.add_ints([5], laplace(0.25), budget=name, request_id="id").replayed


def test_exhaustion_has_a_code_that_clients_do_not_retry(server, new_budget):
    request = noise_pb2.AddNoiseRequest(
        mechanism={"backend": "laplace", "epsilon": 2, "l0_sensitivity": 1, "linf_sensitivity": 1},
        ints={"values": [5]},
        spend={"budget": new_budget(epsilon=1), "request_id": "id"},
    )
    with (
        grpc.insecure_channel(server.address) as channel,
        refused(code=grpc.StatusCode.FAILED_PRECONDITION) as detail,
    ):
        noise_pb2_grpc.NoiseServiceStub(channel).AddNoise(request)
    assert detail.reason == "BUDGET_EXHAUSTED"


def test_a_histogram_pays_its_threshold_delta_and_delta_runs_out_too(dp, new_budget):
    name = new_budget(epsilon=9, delta=5e-6)

    def release():
        mechanism = gaussian(epsilon=1, delta=1e-6)
        dp.noise.release_histogram(["a"], [5], mechanism, threshold_delta=2e-6, budget=name)

    release()
    assert spent(dp, name) == (1, Fraction("3e-6"))
    with pytest.raises(errors.BudgetExhausted):
        release()


def test_zcdp_charges_a_gaussian_its_own_rho(dp, new_budget):
    name, mechanism = new_budget(rho=1), gaussian(epsilon=1, delta=1e-6)
    dp.noise.add_floats([5], mechanism, budget=name)
    rho, delta = spent(dp, name)
    own = 1 / (2 * Fraction(dp.noise.describe(mechanism).scale) ** 2)
    assert own <= rho <= own * (1 + Fraction("1e-9"))
    assert delta == 0


def test_zcdp_charges_anything_else_half_its_square_and_its_delta(dp, new_budget):
    name = new_budget(rho=1, delta=1e-6)
    dp.noise.release_histogram(["a"], [5], laplace(0.2), threshold_delta=1e-7, budget=name)
    dp.noise.add_floats([5], gaussian(rho=0.3), budget=name)
    assert spent(dp, name) == (Fraction("0.32"), Fraction("1e-7"))


def test_a_rho_is_not_turned_into_an_epsilon_to_be_charged(dp, new_budget):
    with pytest.raises(errors.InvalidArgument, match="charge a zCDP budget"):
        dp.noise.add_floats([5], gaussian(rho=0.1), budget=new_budget(epsilon=9, delta=0.1))


def test_a_retry_is_replayed_for_free_even_when_nothing_is_left(dp, new_budget):
    spend = {"budget": new_budget(epsilon=2), "request_id": "id"}
    first = dp.noise.add_floats(np.arange(5000), laplace(1), **spend)
    for _ in range(2):
        again = dp.noise.add_floats(np.zeros(5000), laplace(1), **spend)
        assert (first.replayed, again.replayed) == (False, True)
        assert again.values.tobytes() == first.values.tobytes()
        if dp.budgets.get(spend["budget"]).remaining.epsilon:
            dp.noise.add_ints([5], laplace(1), budget=spend["budget"])
    assert dp.budgets.get(spend["budget"]).charge_count == 2


def test_a_histogram_is_replayed_whatever_its_private_keys(dp, new_budget):
    spend = {"budget": new_budget(epsilon=9, delta=1e-3), "request_id": "id"}
    first, again = (
        dp.noise.release_histogram(
            keys, [999] * len(keys), laplace(1), threshold_delta=1e-6, **spend
        )
        for keys in (["a"], ["b", "c"])
    )
    assert (again.replayed, again.keys, again.values) == (True, ["a"], first.values)


def test_an_id_with_other_public_parameters_is_refused(dp, new_budget):
    spend = {"budget": new_budget(epsilon=9, delta=1e-3), "request_id": "id"}
    dp.noise.add_ints([5], laplace(1), **spend)
    for other in (
        lambda: dp.noise.add_ints([5], laplace(2), **spend),
        lambda: dp.noise.add_ints([5], laplace(1, linf_sensitivity=2), **spend),
        lambda: dp.noise.add_ints([5, 6], laplace(1), **spend),
        lambda: dp.noise.add_floats([5], laplace(1), **spend),
        lambda: dp.noise.release_histogram(["a"], [5], laplace(1), threshold_delta=1e-6, **spend),
    ):
        with pytest.raises(errors.RequestIdReused, match="other public parameters"):
            other()
    assert spent(dp, spend["budget"]) == (1, 0)


def test_an_id_belongs_to_one_budget_and_the_sdk_makes_new_ones(dp, new_budget):
    one, other = new_budget(epsilon=9), new_budget(epsilon=9)
    for budget, request_id in [(one, "id"), (other, "id"), (one, None), (one, None)]:
        assert not dp.noise.add_ints([5], laplace(1), budget=budget, request_id=request_id).replayed


def test_a_failed_release_costs_nothing(dp, new_budget):
    name = new_budget(epsilon=1)
    with pytest.raises(errors.Unsupported):
        dp.noise.add_floats([5.5], laplace(1, backend="discrete_laplace"), budget=name)
    assert dp.budgets.get(name).charge_count == 0


def test_an_unknown_budget_releases_nothing(dp):
    with pytest.raises(errors.NotFound, match="'absent'"):
        dp.noise.add_ints([5], laplace(1), budget="absent")


def test_nothing_of_the_private_input_is_stored(dp, new_budget, shared_ledger):
    name = new_budget(epsilon=9, delta=1e-3)
    for keys, counts in [(["marked"], [-987654321]), (["x", "y"], [-5000, -6000])]:
        dp.noise.release_histogram(keys, counts, laplace(1), threshold_delta=1e-6, budget=name)
    columns = "fingerprint, amount, operation, parameters, windows, parts, answer"
    one, other = run_sql(
        shared_ledger, f"SELECT {columns} FROM epsilond_charges WHERE budget = '{name}'"
    )
    assert one == other


def test_windows_are_charged_all_or_none(dp, new_budget):
    name = new_budget(epsilon=1, per_window=True)
    dp.noise.add_ints([5], laplace(0.6), budget=name, windows=["feb", "jan", "feb"])
    with pytest.raises(errors.BudgetExhausted, match="window 'feb'"):
        dp.noise.add_ints([5], laplace(0.5), budget=name, windows=["mar", "feb", "apr"])
    dp.noise.add_ints([5], laplace(1), budget=name, windows=["mar"])
    dp.noise.add_ints([5], laplace(0.3), budget=name, windows=["jan"])
    budget = dp.budgets.get(name)
    assert [(w.name, str(w.spent.epsilon), str(w.remaining.epsilon)) for w in budget.windows] == [
        ("feb", "0.6", "0.4"),
        ("jan", "0.9", "0.1"),
        ("mar", "1", "0"),
    ]
    # A person in every window is in each release once.
    assert (budget.spent.epsilon, budget.remaining) == (Decimal("1.9"), None)


def test_the_set_of_windows_is_a_public_parameter(dp, new_budget):
    spend = {"budget": new_budget(epsilon=9, per_window=True), "request_id": "id"}
    dp.noise.add_ints([5], laplace(1), windows=["a", "b"], **spend)
    assert dp.noise.add_ints([5], laplace(1), windows=["b", "a"], **spend).replayed
    with pytest.raises(errors.RequestIdReused):
        dp.noise.add_ints([5], laplace(1), windows=["a"], **spend)


@pytest.mark.parametrize("per_window", [True, False])
def test_windows_are_named_exactly_when_the_budget_has_them(dp, new_budget, per_window):
    name = new_budget(epsilon=9, per_window=per_window)
    right, wrong = (["a"], []) if per_window else ([], ["a"])
    dp.noise.add_ints([5], laplace(1), budget=name, windows=right)
    with pytest.raises(errors.InvalidArgument, match=r"^spend\.windows"):
        dp.noise.add_ints([5], laplace(1), budget=name, windows=wrong)


def test_the_async_client_does_the_same(server):
    async def run():
        async with AsyncClient(server.address) as dp:
            await dp.budgets.create("async", epsilon=1)
            answers = await asyncio.gather(
                *(dp.noise.add_ints([5], laplace(0.25), budget="async") for _ in range(6)),
                return_exceptions=True,
            )
            assert sum(isinstance(answer, errors.BudgetExhausted) for answer in answers) == 2
            assert [charge.sequence async for charge in dp.budgets.history("async")] == [1, 2, 3, 4]
            assert not (await dp.budgets.preview("async", laplace(0.25))).fits

    asyncio.run(run())
