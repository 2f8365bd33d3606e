from fractions import Fraction

import mpmath
import pytest
from hypothesis import given
from hypothesis import strategies as st

from epsilond_backends.sampling import exponential, uniform


def true_bits(x, bits):
    with mpmath.workprec(bits + 300):
        return int(mpmath.floor(mpmath.exp(-mpmath.mpf(x.numerator) / x.denominator) * 2**bits))


@given(st.fractions(Fraction(1, 10**30), 700, max_denominator=10**30), st.integers(1, 600))
def test_leading_bits_are_those_of_the_true_value(x, bits):
    assert exponential.leading_bits(x, bits) == true_bits(x, bits)


@pytest.mark.parametrize(("offset", "expected"), [(-1, True), (1, False)])
def test_a_tie_is_settled_by_later_bits(monkeypatch, offset, expected):
    x = Fraction(3, 7)
    target = true_bits(x, 16 + 128) + offset
    later = iter([target >> 64 & 2**64 - 1, target & 2**64 - 1])
    monkeypatch.setattr(uniform, "bits", lambda _: next(later))
    assert exponential.is_below(target >> 128, 16, x) is expected
