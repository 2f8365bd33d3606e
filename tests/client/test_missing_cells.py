"""The calls that take totals cannot leave one out, so they refuse a missing cell."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from epsilond import KeySelection, Laplace, errors

NOISELESS = Laplace(epsilon=1e6, l0_sensitivity=1, linf_sensitivity=1)
SELECTION = KeySelection(epsilon=100, delta=1e-9, l0_sensitivity=1)
CALLS = {
    "add_floats": lambda noise, totals: noise.add_floats(totals, NOISELESS).values.round(),
    "add_ints": lambda noise, totals: noise.add_ints(totals, NOISELESS).values,
    "stream": lambda noise, totals: next(noise.stream([totals], NOISELESS, integer=True)).values,
    "intervals": lambda noise, totals: noise.confidence_intervals(totals, NOISELESS).upper.round(),
    "histogram": lambda noise, totals: (
        noise.release_histogram(
            ["a", "b"], totals, NOISELESS, threshold_delta=1e-9, integer=True
        ).values
    ),
    "select_keys": lambda noise, totals: noise.select_keys(["a", "b"], totals, SELECTION).keys,
    "select_top": lambda noise, totals: (
        noise.select_top(["a", "b"], totals, epsilon=100, sensitivity=1).candidates
    ),
}
GAPS = {
    "mask": np.ma.masked_array([4242, 900], [True, False]),
    "None": [None, 900],
    "NA": [pd.NA, 900],
    "pandas": pd.Series([None, 900], dtype="Int64"),
    "pandas floats": pd.Series([None, 900]),
    "pandas array": pd.array([None, 900]),
    "polars": pl.Series([None, 900]),
    "arrow": pa.chunked_array([[None, 900]]),
    "rows with masks": [np.ma.masked_array([4242], [True]), np.ma.masked_array([900])],
}
WHOLE = {
    "decimals": [Decimal("100.00"), Decimal("9E+2")],
    "arrow decimals": pa.array([100, 900], pa.decimal128(38, 0)),
    "polars Int128": pl.Series([100, 900], dtype=pl.Int128),
    "nothing masked": np.ma.masked_array([100, 900], [False, False]),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("totals", GAPS.values(), ids=GAPS)
def test_a_missing_total_is_refused(dp, call, totals):
    with pytest.raises(errors.InvalidArgument, match="no missing cell"):
        call(dp.noise, totals)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("totals", WHOLE.values(), ids=WHOLE)
def test_whole_totals_of_any_type_are_integers(dp, call, totals):
    assert list(call(dp.noise, totals)) == list(call(dp.noise, [100, 900]))


@pytest.mark.parametrize(
    "keys",
    [
        ["a", None],
        ["a", float("nan")],
        np.ma.masked_array(["a", "b"], [False, True]),
        pa.array(["a", None]),
        [("a", 1), ("a", None)],
    ],
)
def test_a_missing_key_is_refused(dp, keys):
    with pytest.raises(errors.InvalidArgument, match=r"^keys: must have no missing key"):
        dp.noise.select_keys(keys, [900, 900], SELECTION)


@pytest.mark.parametrize(
    "totals",
    [pd.MultiIndex.from_tuples([(1, 2)]), pl.DataFrame({"a": [2**100]}, {"a": pl.Int128})],
    ids=["MultiIndex", "Int128"],
)
def test_a_library_that_cannot_convert_its_totals_gives_our_own_error(dp, totals):
    with pytest.raises(errors.InvalidArgument, match=r"^values: "):
        dp.noise.add_ints(totals, NOISELESS)


def test_keys_that_are_one_label_are_refused(dp):
    with pytest.raises(errors.InvalidArgument, match="must all be different"):
        dp.noise.select_keys([7, Decimal("7.0")], [900, 900], SELECTION)


def test_a_mapping_stands_for_its_keys(dp):
    assert dp.noise.select_keys({"a": 900}, [900], SELECTION).keys == ["a"]
