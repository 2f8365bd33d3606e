"""Private selection through a real server."""

import asyncio
import math
import uuid
from decimal import Decimal

import pytest

from epsilond import AsyncClient, Client, KeySelection, KeyStrategy, errors
from epsilond.v1 import noise_pb2 as pb
from epsilond.v1 import noise_pb2_grpc
from tests.support.statistics import assert_rate
from tests.support.wire import refused

KEYS = {"epsilon": 1, "delta": 1e-12, "l0_sensitivity": 1}
TOP = {"epsilon": 1, "sensitivity": 1}
COUNTS = {"é": 3000, "b": 1000, "alone": 1, "nobody": 0, "Z": 2000, "": 4000}


@pytest.fixture
def stub(channel):
    return noise_pb2_grpc.NoiseServiceStub(channel)


def budget(dp, **allowance):
    return dp.budgets.create(str(uuid.uuid4()), **allowance).name


@pytest.mark.parametrize("strategy", list(KeyStrategy))
def test_only_popular_keys_come_back_and_sorted(dp, strategy):
    selection = KeySelection(strategy=strategy, **KEYS)
    got = dp.noise.select_keys(COUNTS, list(COUNTS.values()), selection)
    assert got.keys == ["", "Z", "b", "é"]
    assert got.strategy == ("truncated_geometric" if strategy == "auto" else strategy)
    assert dp.noise.select_keys([], [], selection).keys == []


def test_keys_are_kept_at_the_rate_that_the_server_states(dp):
    selection, keys = KeySelection(**KEYS), [str(key) for key in range(20_000)]
    count = dp.noise.count_needed(selection, probability=0.3)
    chance = dp.noise.keep_probability(selection, count=count)
    assert dp.noise.keep_probability(selection, count=count - 1) < 0.3 <= chance
    kept = dp.noise.select_keys(keys, [count] * len(keys), selection).keys
    assert_rate(len(kept), len(keys), chance)


def test_the_async_client_ranks_and_selects(dp):
    async def use():
        async with AsyncClient(dp.address) as client:
            scores = list(COUNTS.values())
            top = await client.noise.select_top(COUNTS, scores, k=3, integer=True, **TOP)
            return top, await client.noise.select_keys(COUNTS, scores, KeySelection(**KEYS))

    top, kept = asyncio.run(use())
    assert (top.candidates, len(kept.keys)) == (["", "é", "Z"], 4)


@pytest.mark.parametrize("strategy", list(KeyStrategy))
def test_keys_are_charged_once_and_replayed(dp, strategy):
    name, keys = budget(dp, epsilon=0.3, delta=0.7), [str(key) for key in range(200)]
    selection = KeySelection(epsilon=0.3, delta=0.7, l0_sensitivity=1, strategy=strategy)
    first, again = (
        dp.noise.select_keys(keys, [1] * 200, selection, budget=name, request_id="keys")
        for _ in range(2)
    )
    assert (again.keys, first.replayed, again.replayed) == (first.keys, False, True)
    spent = dp.budgets.get(name).spent
    assert (spent.epsilon, spent.delta) == (Decimal("0.3"), Decimal("0.7"))
    with pytest.raises(errors.BudgetExhausted):
        dp.noise.select_keys(keys, [1] * 200, selection, budget=name)


def test_a_ranking_is_charged_once_and_replayed(dp):
    name, candidates = budget(dp, epsilon=1), [str(key) for key in range(100)]
    first, again = (
        dp.noise.select_top(candidates, [0] * 100, k=9, budget=name, request_id="top", **TOP)
        for _ in range(2)
    )
    assert (again.candidates, again.replayed) == (first.candidates, True)
    assert dp.budgets.get(name).spent.epsilon == 1


@pytest.mark.parametrize(
    ("privacy", "rho", "delta"),
    [
        ({"epsilon": 1}, 0.5, "2e-6"),
        # At (1, 1e-6) the tight sigma is 4.2246789, and the other half of delta is the threshold's.
        ({"epsilon": 1, "strategy": "gaussian"}, 0.5 / 4.2246789**2, "1e-6"),
        ({"rho": 0.25}, 0.25, "2e-6"),
    ],
)
def test_a_zcdp_budget_pays_for_keys_by_their_rule(dp, privacy, rho, delta):
    name = budget(dp, rho=1, delta=1e-5, conversion_delta=1e-6)
    selection = KeySelection(delta=2e-6, l0_sensitivity=1, **privacy)
    dp.noise.select_keys(["a"], [1], selection, budget=name)
    spent = dp.budgets.get(name).spent
    assert (float(spent.rho), spent.delta) == (pytest.approx(rho), Decimal(delta))


def test_a_retry_may_reorder_the_candidates_but_not_change_them(dp):
    how = {"budget": budget(dp, epsilon=9), "request_id": "vote", **TOP}
    dp.noise.select_top(["red", "blue"], [1, 2], **how)
    assert dp.noise.select_top(["blue", "red"], [2, 1], **how).replayed
    with pytest.raises(errors.RequestIdReused):
        dp.noise.select_top(["cat", "dog"], [1, 2], **how)


def test_a_zcdp_budget_pays_an_eighth_of_each_round_squared(dp):
    name = budget(dp, rho=1, conversion_delta=1e-6)
    dp.noise.select_top(["a", "b"], [1, 2], k=2, budget=name, **TOP)
    assert dp.budgets.get(name).spent.rho == 2 * Decimal("0.5") ** 2 / 8


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *[("epsilon", v) for v in (None, 0, math.inf, math.nan)],
        *[("delta", v) for v in (None, 0, 5e-324, 1, math.nan)],
        *[("l0_sensitivity", v) for v in (None, 0)],
        ("rho", 1),
        ("strategy", 99),
        ("min_count", 0),
    ],
)
def test_a_bad_key_selection_is_refused_by_its_field(stub, field, value):
    with refused(f"selection.{field}"):
        stub.SelectKeys(pb.SelectKeysRequest(selection=KEYS | {field: value}))


def test_rho_needs_the_gaussian_rule():
    with pytest.raises(errors.InvalidArgument, match="rho: is for the gaussian strategy"):
        KeySelection(rho=1, delta=1e-6, l0_sensitivity=1, strategy="laplace")


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *[("epsilon", v) for v in (None, 0, math.nan)],
        *[("sensitivity", v) for v in (None, 0, math.inf)],
        *[("k", v) for v in (0, 1001)],
    ],
)
def test_a_bad_top_selection_is_refused_by_its_field(stub, field, value):
    request = pb.SelectTopRequest(
        selection=TOP | {field: value}, candidates=["a"], ints={"values": [1]}
    )
    with refused(f"selection.{field}"):
        stub.SelectTop(request)


@pytest.mark.parametrize(
    ("keys", "counts", "field"),
    [(["secret"] * 2, [1, 2], "keys"), (["secret"], [], "counts"), (["secret"], [-4242], "counts")],
)
def test_malformed_keys_are_refused_without_showing_any(stub, keys, counts, field):
    with refused(field) as detail:
        stub.SelectKeys(pb.SelectKeysRequest(selection=KEYS, keys=keys, counts=counts))
    assert "secret" not in str(detail)
    assert "4242" not in str(detail)


@pytest.mark.parametrize(
    ("candidates", "scores", "field"),
    [
        ([], [], "candidates"),
        (["a", "a"], [1, 2], "candidates"),
        (["a"], [1, 2], "scores"),
        (["a"], [math.nan], "scores"),
    ],
)
def test_malformed_candidates_are_refused(stub, candidates, scores, field):
    request = pb.SelectTopRequest(selection=TOP, candidates=candidates, floats={"values": scores})
    with refused(field):
        stub.SelectTop(request)


def test_a_count_past_int64_is_refused(dp):
    selection = KeySelection(epsilon=2**-50, delta=1e-300, l0_sensitivity=2**62)
    with pytest.raises(errors.InvalidArgument, match=r"^probability: .* 64 bits"):
        dp.noise.count_needed(selection, probability=0.5)


def test_the_limit_on_values_holds():
    with Client.embedded(max_values=2, ledger="none") as dp:
        with pytest.raises(errors.LimitExceeded, match="max_values"):
            dp.noise.select_keys(["a", "b", "c"], [1, 2, 3], KeySelection(**KEYS))
        with pytest.raises(errors.LimitExceeded, match="max_values"):
            dp.noise.select_top(["a", "b", "c"], [1, 2, 3], **TOP)
