"""The text that the command line reads gives a value or a reasoned refusal."""

import contextlib
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from epsilond.errors import InvalidArgument
from epsilond_server.cli.numbers import parse_number
from tests.fuzz.mutations import TEXTS

NUMBER_LIKE = st.sampled_from(TEXTS) | st.text("0123456789.eE+-_ ,naif٣", max_size=25) | st.text()


@settings(max_examples=300)
@given(NUMBER_LIKE, st.booleans())
def test_a_number_is_read_as_python_reads_it_or_is_refused(text, integer):
    with contextlib.suppress(InvalidArgument):
        number = parse_number(text, "value", integer=integer)
        assert float(number) == float(text.replace("_", ""))


@given(st.integers(-(2**63), 2**63 - 1))
def test_no_integer_is_ever_rounded(number):
    assert parse_number(str(number), "value", integer=True) == number
    if abs(number) <= 2**53:
        assert Fraction(parse_number(str(number), "value", integer=False)) == number
    else:
        with pytest.raises(InvalidArgument, match="--integer"):
            parse_number(str(number), "value", integer=False)
