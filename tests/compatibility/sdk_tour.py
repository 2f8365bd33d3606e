"""A program written against 0.1.0, which makes every call with both clients, and meets the errors.

The arguments are the folder of the SDK that it must find, an open server and a guarded one.
"""

import asyncio
import inspect
import math
import sys
from decimal import Decimal
from pathlib import Path

import pytest

import epsilond
from epsilond import AsyncClient, Client, KeySelection, Laplace, Mechanism, errors, events

TOKENS = {"admin": "the-token-of-the-admin", "guest": "the-token-of-the-guest"}
# Integer noise at this epsilon is 0, but for a chance of e^-500.
FAINT = Laplace(epsilon=1000, l0_sensitivity=1, linf_sensitivity=1)
UNIT = Laplace(epsilon=1, l0_sensitivity=1, linf_sensitivity=1)
RUN = {"sampling_probability": 0.01, "steps": 100}
TARGET = {"epsilon": 2, "delta": 1e-5, "accountant": "rdp"}


class Awaited:
    """Lets one tour drive both clients. The items of an iterator come as a list."""

    def __init__(self, service):
        self._service = service

    def __getattr__(self, name):
        async def call(*arguments, **options):
            result = getattr(self._service, name)(*arguments, **options)
            if hasattr(result, "__aiter__"):
                return [item async for item in result]
            if hasattr(result, "__next__"):
                return list(result)
            return await result if inspect.isawaitable(result) else result

        return call


async def noise_calls(noise):
    assert (await noise.add_ints([[1], [2**62]], FAINT)).values.tolist() == [[1], [2**62]]
    assert abs((await noise.add_floats([0.5], FAINT)).values[0] - 0.5) < 0.1
    batches = await noise.stream([[1], [2, 3]], FAINT, integer=True)
    assert [batch.values.tolist() for batch in batches] == [[1], [2, 3]]
    histogram = await noise.release_histogram(
        ["é", "rare"], [900, 1], FAINT, threshold_delta=1e-12, integer=True
    )
    assert (histogram.keys, histogram.values.tolist()) == (["é"], [900])
    rule = KeySelection(epsilon=1, delta=1e-12, l0_sensitivity=1)
    assert (await noise.select_keys(["a", "rare"], [900, 1], rule)).keys == ["a"]
    top = await noise.select_top(["a", "b"], [0, 900], epsilon=1, sensitivity=1)
    assert list(top.candidates) == ["b"]
    needed = await noise.count_needed(rule, probability=0.5)
    assert await noise.keep_probability(rule, count=needed) >= 0.5
    threshold = await noise.threshold(UNIT, threshold_delta=1e-6)
    assert threshold == pytest.approx(1 + math.log(0.5e6))
    assert await noise.delta_for_threshold(UNIT, threshold=threshold) == pytest.approx(1e-6)
    assert (await noise.confidence_interval(0, UNIT)).upper == pytest.approx(math.log(20))
    assert (await noise.confidence_intervals([0, 1], UNIT)).lower[0] == pytest.approx(-math.log(20))
    assert (await noise.describe(UNIT)).variance == pytest.approx(2)
    assert {"laplace", "rdp", "sqlite"} <= {one.name for one in await noise.list_backends()}


async def accounting_calls(accounting):
    pure = events.Repeated(events.Laplace(2), 4)
    assert (await accounting.epsilon(pure, delta=0)).epsilon == pytest.approx(2)
    assert (await accounting.delta(pure, epsilon=2.01)).delta == 0
    every_kind = events.Composed(
        [
            events.SampledWithoutReplacement(events.Gaussian(9), population_size=9, sample_size=1),
            events.RandomizedResponse(noise_parameter=0.5, num_buckets=2),
            events.DiscreteLaplace(noise_parameter=0.1, sensitivity=1),
            events.EpsilonDelta(epsilon=0.1, delta=0),
            events.Zcdp(0.01, additive=True),
        ]
    )
    replaced = await accounting.epsilon(every_kind, delta=1e-5, adjacency="replace_one")
    assert math.log(3) < replaced.epsilon < math.inf
    # The best order is the first of the list, which later servers flag in a field of their own.
    edge = await accounting.epsilon(events.Gaussian(0.1), delta=1e-5, accountant="rdp", orders=[2])
    assert (edge.order, edge.accountant, edge.unbounded) == (2, "rdp", False)
    mnist = {"number_of_examples": 60_000, "batch_size": 256, "num_epochs": 60, "delta": 1e-5}
    statement = await accounting.dp_sgd_statement(
        **mnist, noise_multiplier=1.1, used_microbatching=False, max_examples_per_user=2
    )
    assert statement.example.poisson_epsilon == pytest.approx(2.5967, abs=1e-3)
    assert statement.user.unsampled_epsilon > statement.example.unsampled_epsilon
    assert (statement.steps, statement.adjacency) == (14_063, "add_or_remove_one")
    legacy = await accounting.legacy_dp_sgd_epsilon(**mnist, noise_multiplier=1.1)
    assert legacy.epsilon == pytest.approx(2.597, abs=1e-3)
    for calibration in (
        await accounting.calibrate_noise(**TARGET, **RUN),
        await accounting.calibrate_steps(**TARGET, noise_multiplier=1, sampling_probability=0.01),
        await accounting.calibrate_batch_size(
            **TARGET, noise_multiplier=1, number_of_examples=60_000, steps=100
        ),
    ):
        assert 1.9 < calibration.epsilon <= 2
    user = events.dp_sgd(noise_multiplier=2, group_size=2, **RUN)
    loose, strict = (await accounting.privacy_curve(user, deltas=[1e-3, 1e-6])).points
    assert 0 < loose.epsilon < strict.epsilon
    curve = await accounting.training_curve(noise_multiplier=2, delta=1e-5, checkpoints=[9], **RUN)
    assert [point.steps for point in curve.points] == [9]
    (attack,) = (await accounting.attack_curve(pure, false_positive_rates=[0.01])).points
    assert 0.01 < attack.true_positive_rate < 0.075


async def aggregation_calls(aggregation):
    query = {
        "metrics": ["users", "sum", "mean", "median"],
        "epsilon": 1e6,
        "delta": 1e-9,
        "max_groups_per_user": 1,
        "max_rows_per_group": 2,
        "bounds": (0, 10),
    }
    assert (await aggregation.preview(**query)).epsilon == 1e6
    for keys in (["é", "b"], [10, -3]):
        table = await aggregation.aggregate(
            privacy_ids=list(range(200)), keys=keys * 100, values=[2, 4] * 100, **query
        )
        assert table.to_dict()["key"] == sorted(keys)
        assert table.groups[keys[0]]["users"].value == 100
        assert table.groups[keys[1]]["sum"].value == pytest.approx(400, abs=1)


async def budget_calls(budgets, noise, name):
    created = await budgets.create(name, epsilon=2, delta=1e-5, per_window=True)
    assert created.kind == "epsilon_delta"
    spend = {"budget": name, "request_id": "first", "windows": ["w"]}
    assert (await budgets.preview(name, UNIT, windows=["w"])).fits
    first, again = [await noise.add_floats([5], UNIT, **spend) for _ in range(2)]
    assert (first.replayed, again.replayed, again.values[0]) == (False, True, first.values[0])
    plan = events.EpsilonDelta(epsilon=0.5, delta=0)
    assert (await budgets.charge_plan(name, plan, windows=["w"])).amount.epsilon == Decimal("0.5")
    assert (await budgets.get(name)).windows[0].remaining.epsilon == Decimal("0.5")
    assert name in [budget.name for budget in await budgets.list()]
    assert (await budgets.list_charges(name, page_size=1)).next_page_token
    assert [charge.sequence for charge in await budgets.history(name)] == [1, 2]
    await refused(errors.RequestIdReused, noise.add_floats([5], FAINT, **spend))
    await refused(errors.BudgetExhausted, noise.add_ints([5], UNIT, budget=name, windows=["w"]))
    await refused(errors.AlreadyExists, budgets.create(name, epsilon=3))
    await refused(errors.NotFound, budgets.get("absent"))


async def bad_requests(noise, accounting):
    unknown = Mechanism("unknown", epsilon=1, l0_sensitivity=1, linf_sensitivity=1)
    error = await refused(errors.InvalidArgument, noise.add_ints([1], unknown))
    assert error.field == "mechanism.backend"
    await refused(
        errors.Unsupported, accounting.epsilon(events.Zcdp(1), delta=0.1, accountant="pld")
    )
    endless = events.Repeated(events.Gaussian(1), 10**18)
    error = await refused(errors.LimitExceeded, accounting.epsilon(endless, delta=0.1))
    assert error.details["limit"] == "max_repeats"


async def guarded_calls(connect, address, name):
    """The server knows its callers, requires a budget, and keeps answers for a microsecond."""
    await refused(errors.Unauthenticated, Awaited(connect(address).budgets).list())
    guest, admin = (connect(address, token=TOKENS[who]) for who in ("guest", "admin"))
    await refused(errors.PermissionDenied, Awaited(guest.budgets).create(name, epsilon=1))
    await Awaited(admin.budgets).create(name, epsilon=9)
    noise = Awaited(admin.noise)
    await refused(errors.FailedPrecondition, noise.add_ints([1], UNIT))
    await noise.add_ints([1], UNIT, budget=name, request_id="once")
    await asyncio.sleep(0.01)
    await refused(errors.AnswerExpired, noise.add_ints([1], UNIT, budget=name, request_id="once"))


async def refused(kind, call):
    with pytest.raises(kind) as refusal:
        await call
    assert refusal.type is kind
    return refusal.value


async def main(address, guarded_address):
    for kind in (Client, AsyncClient):
        clients = []

        def connect(*arguments, kind=kind, clients=clients, **options):
            clients.append(kind(*arguments, **options))
            return clients[-1]

        dp = connect(address)
        noise, accounting = Awaited(dp.noise), Awaited(dp.accounting)
        await noise_calls(noise)
        await accounting_calls(accounting)
        await aggregation_calls(Awaited(dp.aggregation))
        await budget_calls(Awaited(dp.budgets), noise, kind.__name__)
        await bad_requests(noise, accounting)
        await guarded_calls(connect, guarded_address, kind.__name__)
        for client in clients:
            await Awaited(client).close()


if __name__ == "__main__":
    assert Path(epsilond.__file__).is_relative_to(sys.argv[1]), epsilond.__file__
    asyncio.run(main(*sys.argv[2:]))
