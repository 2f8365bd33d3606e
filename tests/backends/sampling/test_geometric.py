import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from epsilond_backends.sampling import geometric, uniform
from tests.support.statistics import assert_mass_function, assert_rate


@pytest.mark.parametrize("scale", [Fraction(1, 3), Fraction(1), Fraction(7, 2), Fraction(100)])
def test_two_sided_has_the_exact_mass_function(scale):
    ratio = math.exp(-1 / geometric.drawable_scale(scale))
    support = np.arange(-2000, 2001)
    masses = (1 - ratio) / (1 + ratio) * ratio ** np.abs(support)
    assert_mass_function(geometric.two_sided(scale, 1_000_000), support, masses)


@pytest.mark.parametrize("stride", [1, 3])
def test_one_sided_has_the_exact_mass_function_past_the_table(stride):
    ratio = math.exp(-1 / (64 * stride))
    draws = geometric.one_sided(stride, 2_000_000)
    support = np.arange(1000 * stride)
    assert_mass_function(draws, support, (1 - ratio) * ratio**support)
    for quotient in (512, 513, 576):
        assert_rate((draws >= quotient * stride).sum(), len(draws), math.exp(-quotient / 64))


@pytest.mark.parametrize("stride", [2, 2**34])
def test_small_remainders_are_favoured_by_the_right_amount(stride):
    # The excess over a half is 0.00195, which is 11 standard errors here.
    count = 8_000_000
    low = (geometric.one_sided(stride, count) % stride < stride // 2).sum()
    assert_rate(low, count, 1 / (1 + math.exp(-1 / 128)))


@pytest.mark.parametrize("scale", [2**58, 2**66, 2**100])
def test_scales_past_int64_keep_their_shape_and_their_low_bits(scale):
    draws = geometric.two_sided(Fraction(scale), 20_000)
    whole_scales = np.arange(12)
    masses = (1 - 1 / math.e) * np.exp(-1.0 * whole_scales)
    assert_mass_function(abs(draws) // scale, whole_scales, masses)
    assert_mass_function(draws % 4, range(4), [1 / 4] * 4)
    assert_rate((draws > 0).sum(), len(draws), 1 / 2)


def test_every_decided_cell_of_the_table_is_right_at_both_ends():
    table = geometric._table()
    (decided,) = (table >= 0).nonzero()
    assert len(decided) > 65_000
    # Floats will do: no end of a cell is within 1e-9 of a threshold, but for U = 1.
    for end in (decided, decided + 1):
        assert np.array_equal(np.floor(-64 * np.log(end / 2**16)), table[decided])


@pytest.mark.parametrize("step", [1, 100, 511])
@pytest.mark.parametrize("offset", [-1, 1])
def test_a_draw_that_matches_a_threshold_for_64_bits_is_still_exact(monkeypatch, step, offset):
    with mpmath.workprec(400):
        draw = int(mpmath.exp(mpmath.mpf(-step) / 64) * 2**128) + offset
    script = iter(
        [
            np.uint16(draw >> 112).tobytes(),
            np.uint64((draw >> 64 & 2**48 - 1) << 16).tobytes(),
            (draw & 2**64 - 1).to_bytes(8),
        ]
    )
    monkeypatch.setattr(uniform, "_random_bytes", lambda _: next(script))
    assert geometric._quotients(1).tolist() == [step if offset < 0 else step - 1]


@given(st.fractions(Fraction(1, 10**40), 10**40))
def test_the_drawn_scale_is_never_smaller_and_barely_larger(scale):
    assert scale <= geometric.drawable_scale(scale) < scale * (1 + Fraction(1, 2**33))
