import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from epsilond_backends.sampling import exponential, uniform
from tests.support.statistics import assert_rate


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


def test_the_estimate_is_within_a_quarter_of_the_margin():
    x = np.concatenate([np.linspace(0, 40, 400_001), [1e-300, 1e300, np.inf]])
    assert np.abs(exponential._estimate(x) - np.exp(-x)).max() * 2**32 < exponential._MARGIN / 4


@pytest.mark.parametrize("x", [0, 0.01, 1, 3, 9])
def test_coins_land_at_their_rate(x):
    hits = exponential.coins(np.full(1_000_000, float(x)), lambda _: Fraction(x)).sum()
    assert_rate(hits, 1_000_000, math.exp(-x))


def test_a_coin_near_its_threshold_is_settled_by_the_exact_value(monkeypatch):
    # The estimate of exp(-3) is about 900 units too high, so it would get 1 and 500 wrong.
    offsets = np.array([-10_000, -500, -1, 1, 500, 10_000])
    monkeypatch.setattr(uniform, "words", lambda *_: true_bits(Fraction(3), 32) + offsets)
    results = exponential.coins(np.full(6, 3.0), lambda _: Fraction(3))
    assert results.tolist() == (offsets < 0).tolist()
