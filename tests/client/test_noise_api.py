import asyncio
import dataclasses
import inspect
import itertools
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from epsilond import AsyncClient, Client, Laplace, errors

# The noise rounds to zero but for once in e^500.
EXACT = Laplace(epsilon=1000, l0_sensitivity=1, linf_sensitivity=1)


@pytest.mark.parametrize(
    "values",
    [
        [1, 2, 3],
        range(1, 4),
        np.array([1, 2, 3], np.uint8),
        np.array([1, 2, 3], ">i8"),
        np.array([3, 0, 2, 0, 1])[::-2],
        np.array([1, 2, 3], object),
        pd.Series([1, 2, 3], dtype="Int64"),
    ],
)
def test_any_sequence_goes_in_and_a_fresh_array_comes_out(dp, values):
    ints, floats = (
        dp.noise.add_ints(values, EXACT).values,
        dp.noise.add_floats(values, EXACT).values,
    )
    assert (ints.dtype, floats.dtype) == (np.int64, np.float64)
    assert ints.tolist() == floats.round().tolist() == [1, 2, 3]
    assert ints.flags.writeable


def test_the_shape_is_kept(dp):
    table = np.arange(6).reshape(2, 3).T
    assert np.array_equal(dp.noise.add_ints(table, EXACT).values, table)
    assert dp.noise.add_ints(7, EXACT).values.shape == ()
    assert dp.noise.add_ints([], EXACT).values.shape == (0,)


def test_integers_never_pass_through_a_double(dp):
    values = [2**63 - 1, 2**53 + 1, -(2**63)]
    assert dp.noise.add_ints(values, EXACT).values.tolist() == values


@pytest.mark.parametrize(
    ("method", "values", "rule"),
    [
        ("add_ints", [4242.0], "integers, by type"),
        ("add_ints", [2**63 + 4242], "fit in 64 bits"),
        ("add_ints", [-1, 2**64 + 4242], "fit in 64 bits"),
        ("add_floats", [2**53 + 4242], "ask for integer noise"),
        ("add_floats", [2**53 + 1, 0.5], "ask for integer noise"),
        ("add_floats", np.array([-(2**53) - 1]), "ask for integer noise"),
        ("add_floats", [Decimal("4242.06")], "ask for integer noise"),
        ("add_floats", [0.5, Fraction(4242, 5)], "ask for integer noise"),
        ("add_floats", np.array([4242], np.longdouble), "ask for integer noise"),
        ("add_floats", ["4242"], "must all be numbers"),
        ("add_floats", [4242, None], "no missing cell"),
        ("add_floats", [[4242], []], "array of numbers"),
        ("add_floats", [4242, np.nan], "finite"),
        ("add_floats", [0.5, 10**4242], "finite"),
    ],
)
def test_bad_values_are_refused_without_being_shown(dp, method, values, rule):
    with pytest.raises(errors.InvalidArgument, match=f"^values: .*{rule}") as caught:
        getattr(dp.noise, method)(values, EXACT)
    assert "4242" not in str(caught.value)


def test_swapped_arguments_do_not_show_the_values(dp):
    with pytest.raises(
        errors.InvalidArgument, match=r"^mechanism: must be a Mechanism, got a list$"
    ):
        dp.noise.add_floats([1], [4242])


def test_a_request_id_without_a_budget_is_refused(dp):
    with pytest.raises(errors.InvalidArgument, match=r"^budget: is required"):
        dp.noise.add_ints([1], EXACT, request_id="would-not-protect")


def test_results_are_frozen(dp):
    with pytest.raises(dataclasses.FrozenInstanceError):
        dp.noise.describe(EXACT).scale = 0


def test_a_stream_answers_what_came_before_a_bad_batch(dp):
    answers = dp.noise.stream([[1], [2, 3], [0.5], [4]], EXACT, integer=True)
    assert [next(answers).values.tolist() for _ in range(2)] == [[1], [2, 3]]
    with pytest.raises(errors.InvalidArgument, match="integers"):
        next(answers)


def test_the_async_client_gives_the_same_answers(dp):
    async def batches():
        yield [1]
        yield [0.5]

    async def use():
        async with AsyncClient(dp.address) as client:
            assert await client.noise.describe(EXACT) == dp.noise.describe(EXACT)
            noised = await asyncio.gather(*(client.noise.add_ints([n], EXACT) for n in range(20)))
            assert [answer.values.item() for answer in noised] == list(range(20))
            with pytest.raises(errors.InvalidArgument, match=r"^mechanism\.delta"):
                await client.noise.describe(dataclasses.replace(EXACT, delta=0.1))
            answers = client.noise.stream(batches(), EXACT, integer=True)
            assert (await anext(answers)).values.tolist() == [1]
            with pytest.raises(errors.InvalidArgument, match="integers"):
                await anext(answers)

    asyncio.run(use())


def test_an_async_stream_keeps_a_refusal_that_comes_while_it_is_writing(dp):
    async def use():
        async with AsyncClient(dp.address) as client:
            for _ in range(30):
                batches = itertools.repeat(np.zeros(10_000))
                with pytest.raises(errors.NotFound):
                    await anext(client.noise.stream(batches, EXACT, budget="absent"))

    asyncio.run(use())


def test_async_streams_can_feed_one_another_and_stop_their_source_when_cancelled(dp):
    async def use():
        stopped = asyncio.Event()

        async def source():
            try:
                yield [7]
                await asyncio.Event().wait()
            finally:
                stopped.set()

        async with AsyncClient(dp.address) as client:
            batches = source()
            for _ in range(8):
                answers = client.noise.stream(batches, EXACT, integer=True)
                batches = (answer.values async for answer in answers)
            assert (await anext(batches)).tolist() == [7]
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(batches), 0.05)
            await asyncio.wait_for(stopped.wait(), 60)

    asyncio.run(use())


@pytest.mark.parametrize("service", ["noise", "accounting", "budgets", "aggregation"])
def test_the_async_client_mirrors_every_method(dp, service):
    def methods(client):
        members = inspect.getmembers(getattr(client, service), inspect.ismethod)
        return {n: list(inspect.signature(m).parameters) for n, m in members if n[0] != "_"}

    async def mirrored():
        async with AsyncClient(dp.address) as client:
            return methods(client)

    assert methods(dp)
    assert asyncio.run(mirrored()) == methods(dp)


def test_the_address_comes_from_the_environment(dp, monkeypatch):
    monkeypatch.setenv("EPSILOND_ADDRESS", dp.address)
    with Client() as client:
        assert client.noise.add_ints([5], EXACT).values.tolist() == [5]
