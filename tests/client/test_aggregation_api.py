import asyncio
import datetime
import math
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from epsilond import AsyncClient, Client, errors
from epsilond.values.labels import Labels

EXACT = {
    "metrics": ["users", "sum"],
    "epsilon": 1e12,
    "delta": 1e-9,
    "max_groups_per_user": 2,
    "max_rows_per_group": 2,
    "bounds": (0, 100),
}
WEST = datetime.timezone(datetime.timedelta(hours=-5))
VALUES = [1, 2, 4, 8, 16, 32, 64, None]
# Two labels that a double, or a C string, would take for one.
LABELS = {"integers": (2**60, 2**60 + 1), "texts": ("a", "a\0b"), "floats": (3.0, 4.0)}
KINDS = {
    "list": list,
    "iterator": iter,
    "object array": lambda cells: np.array(cells, object),
    "masked array": lambda cells: np.ma.masked_array(
        [cells[0] if cell is None else cell for cell in cells], [cell is None for cell in cells]
    ),
    "pandas nullable": lambda cells: pd.Series(pd.array(cells), index=range(len(cells), 0, -1)),
    "pandas object": lambda cells: pd.Series(cells, dtype=object),
    "pandas category": lambda cells: pd.Series(pd.array(cells)).astype("category"),
    "pandas array": pd.array,
    "pandas arrow": lambda cells: pa.array(cells).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.Series,
    "arrow": pa.array,
    "arrow chunks": lambda cells: pa.chunked_array([cells[:3], cells[3:]]),
    "arrow dictionary": lambda cells: pa.array(cells).dictionary_encode(),
}


def figures(table):
    return {key: [round(e.value) for e in row.values()] for key, row in table.groups.items()}


def check(dp, column, labels, values=VALUES):
    x, y = labels
    table = dp.aggregation.aggregate(
        privacy_ids=column([x, y, x, y, y, None, x, x]),
        keys=column([y, y, x, x, x, x, None, x]),
        values=values,
        **EXACT,
    )
    assert figures(table) == {x: [2, 28], y: [2, 3]}
    assert {type(key) for key in table.groups} == {str if isinstance(x, str) else int}


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
@pytest.mark.parametrize("column", KINDS.values(), ids=KINDS)
def test_every_kind_of_column_gives_the_same_table(dp, column, labels):
    check(dp, column, labels, column(VALUES))


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        (pd.Series, (3, 4)),
        (pd.Series, ("a", "a\0b")),
        (lambda cells: pd.Series(cells, dtype="string[python]"), ("a\0a", "a\0b")),
        (lambda cells: pd.Series(cells).to_numpy(), (3, 4)),
        (lambda cells: pd.Series(cells).tolist(), (3, 4)),
        (lambda cells: pd.Series(cells).tolist(), ("a", "b")),
        (lambda cells: pl.Series(cells, dtype=pl.Categorical), ("a", "b")),
        (lambda cells: pa.array(cells, pa.string_view()), ("a", "b")),
    ],
)
def test_a_missing_cell_changes_no_other_label(dp, column, labels):
    check(dp, column, labels, pd.Series(VALUES))


@pytest.mark.parametrize(
    "ids",
    [
        [uuid.UUID(int=1), uuid.UUID(int=2), None],
        [b"a", b"a\0", None],
        ["a", "b", ""],
        [2**70, 2**70 + 1, None],
        [Decimal(2**70), Decimal(2**70 + 1), Decimal("NaN")],
        pa.array([Decimal("1.00"), Decimal("2.00"), None]),
        pl.Series([2**100, 2**100 + 1, None], dtype=pl.Int128),
        [("a", 1), ("a", 2), ("a", None)],
        ["a", "b", pd.NaT],
        [1, 2, np.ma.masked],
        np.ma.masked_equal(np.array([2**64 - 1, 1, 0], np.uint64), 0),
    ],
)
def test_other_kinds_of_id(dp, ids):
    table = dp.aggregation.aggregate(privacy_ids=ids, values=[Decimal(1), True, 9], **EXACT)
    assert figures(table) == {"all": [2, 2]}


@pytest.mark.parametrize("column", [list, np.array, pd.Series, pl.Series, pa.array])
@pytest.mark.parametrize("cells", [[], [None]])
def test_no_rows_give_an_empty_table(dp, column, cells):
    columns = {name: column(cells) for name in ("privacy_ids", "keys", "values")}
    assert dp.aggregation.aggregate(**columns, **EXACT).groups == {}


@pytest.mark.parametrize(
    ("field", "cells"),
    [
        ("privacy_ids", [4242, "4242"]),
        ("privacy_ids", [4242.5, 1]),
        ("privacy_ids", np.array([4242e15, 1])),
        ("privacy_ids", np.array([4242e4, 1], np.float32)),
        ("privacy_ids", "4242"),
        ("privacy_ids", [[4242], [1]]),
        ("keys", ["4242"]),
        ("keys", ["4242\ud800", "a"]),
        ("keys", [4242**4242, 1]),
        ("keys", [math.inf, 4242]),
        ("keys", [datetime.date(4242, 1, 1), datetime.datetime(4242, 1, 1)]),
        ("keys", [Decimal("4242.5"), 4242.5]),
        ("keys", [Decimal("4242e999999"), 1]),
        ("keys", np.array([4242e9, 1], np.int64).astype("datetime64[D]")),
        ("keys", [pd.Timestamp("4242", tz="UTC"), datetime.datetime.max.replace(tzinfo=WEST)]),
        ("keys", [(4242, 1), (4242,)]),
        ("keys", [(4242, 1), 4242]),
        ("keys", [pd.Series([4242, 1])] * 2),
        ("keys", pa.array([[4242], [1]])),
        ("keys", pl.Series([[4242], [1]])),
        ("keys", np.array([[4242], [1]])),
        ("values", pd.DataFrame({"a": [4242, 1]})),
        ("values", np.array([4242, 1], "timedelta64[ns]")),
        ("values", [np.timedelta64(4242, "s"), 1]),
        ("values", [4242, math.nan]),
        ("values", pl.Series([4242, math.inf], strict=False)),
        ("values", ["4242", "1"]),
        ("values", pd.Series(["4242", "1"])),
        ("values", [4242**400, 1]),
        ("values", [4242]),
        ("values", 4242),
    ],
)
def test_a_bad_column_is_named_and_not_shown(dp, field, cells):
    columns = {"privacy_ids": [1, 2], "keys": ["a", "a"], "values": [1, 2]} | {field: cells}
    with pytest.raises(errors.InvalidArgument) as caught:
        dp.aggregation.aggregate(**columns, **EXACT)
    assert caught.value.field == field
    assert "4242" not in str(caught.value)


def test_an_id_that_is_listed_twice_is_one_person(dp):
    ids = Labels(texts=["ann"] * 3, positions=np.arange(3, dtype=np.int32))
    table = dp.aggregation.aggregate(
        privacy_ids=ids, metrics=["users"], epsilon=1000, max_groups_per_user=1
    )
    assert table.groups["all"]["users"].value == 1


def test_many_long_keys_are_sent_in_batches(dp):
    keys = [f"{n:0500}" for n in range(3000)]
    table = dp.aggregation.aggregate(
        privacy_ids=range(6000), keys=keys + keys[::-1], values=[1] * 6000, **EXACT
    )
    assert figures(table) == {key: [2, 2] for key in keys}


@pytest.mark.parametrize("is_async", [False, True])
def test_an_answer_that_comes_before_the_last_row_is_not_lost(dp, server, is_async):
    budget = str(uuid.uuid4())
    dp.budgets.create(budget, epsilon=1e12, delta=1e-9)
    call = {"privacy_ids": np.arange(300_000), "values": np.ones(300_000), "budget": budget} | EXACT

    async def run():
        async with AsyncClient(server.address) as client:

            async def aggregate(**more):
                if is_async:
                    return await client.aggregation.aggregate(**call, **more)
                return dp.aggregation.aggregate(**call, **more)

            first = await aggregate(request_id="r")
            assert figures(first) == {"all": [300_000, 300_000]}
            assert await client.aggregation.preview(**EXACT, public_keys=["all"]) == first.plan
            for _ in range(10):
                assert (await aggregate(request_id="r")).groups == first.groups
                with pytest.raises(errors.BudgetExhausted):
                    await aggregate()

    asyncio.run(run())


def test_a_query_past_the_clients_own_limit_names_it(server):
    keys = [f"key {index}" for index in range(1000)]
    with (
        Client(server.address, max_message_bytes=2000) as small,
        pytest.raises(errors.LimitExceeded, match="max_message_bytes"),
    ):
        small.aggregation.aggregate(
            privacy_ids=[1], keys=["key 1"], values=[1], public_keys=keys, **EXACT
        )
