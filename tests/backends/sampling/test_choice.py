from fractions import Fraction

import numpy as np
import pytest
from scipy import special

from epsilond_backends.sampling import choice
from tests.support.statistics import assert_mass_function


def draws(penalties, rate, sizes, count):
    sizes = None if sizes is None else np.array(sizes)
    return [choice.choose(np.array(penalties), rate, sizes) for _ in range(count)]


@pytest.mark.parametrize(
    ("penalties", "rate", "sizes"),
    [
        ([7, 5, 6, 9], Fraction(1, 2), None),
        ([0, 1, 50, 0], Fraction(1, 2), [1, 3, 10**11, 0]),
        ([0, 2**62, 2**63 - 1], Fraction(1, 2**62), [5, 7, 9]),
        ([43, 0, 44], Fraction(1), [2**62, 1, 2**63 - 1]),
    ],
)
def test_each_index_is_drawn_in_proportion_to_its_weight(penalties, rate, sizes):
    exponents = -np.array(penalties, float) * float(rate)
    with np.errstate(divide="ignore"):
        expected = special.softmax(exponents + np.log(np.array(sizes or 1, float)))
    assert_mass_function(draws(penalties, rate, sizes, 4000), range(len(penalties)), expected)


def test_doublings_multiply_sizes_past_64_bits():
    penalties, sizes = np.array([0, 0, 3, 55]), np.array([2**64 - 1, 0, 5, 2**63], np.uint64)
    doublings = np.array([0, 80, 66, 80])
    drawn = [choice.choose(penalties, Fraction(1), sizes, doublings) for _ in range(2000)]
    weights = sizes * 2.0**doublings * np.exp(-penalties)
    assert_mass_function(drawn, range(4), weights / weights.sum())


def test_a_weight_below_the_spread_of_the_proposal_keeps_its_true_share(monkeypatch):
    monkeypatch.setattr(choice, "_SPREAD_BITS", 0)
    expected = special.softmax([np.log(20), -1 + np.log(5), np.log(3)])
    assert_mass_function(draws([0, 1, 0], Fraction(1), [20, 5, 3], 4000), range(3), expected)


def test_an_empty_index_is_never_drawn_however_good_its_penalty():
    assert set(draws([0, 10**9, 10**9 + 1], Fraction(10**400), [0, 1, 2**62], 20)) == {1}
