import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from epsilond.values.aggregation import Bounds
from epsilond_backends.aggregation.candidates import Candidates
from epsilond_backends.aggregation.percentiles import Percentile, put_in_order, rank_margins
from tests.support.statistics import assert_mass_function

BOUNDS = [
    (0, 200),
    (-1e100, 1e100),
    (-7, -5),
    (-0.0, 1e-100),
    (1e9, 1e9 + 1e-6),
    (9e99, 1e100),
    (1, 1 + 2**-52),
    (0.1, 1e7 / 3),
]


@given(st.sampled_from(BOUNDS), st.data())
def test_each_list_is_cut_exactly_at_any_value(bounds, data):
    """The privacy rests on this: a piece holds the same candidates whatever else is cut."""
    candidates = Candidates(Bounds(lower=bounds[0], upper=bounds[1]))
    lengths = candidates.edges(np.empty(0))[:, -1].tolist()
    anywhere = st.floats(*bounds) | st.sampled_from(bounds).map(float)
    if lengths[1]:
        anywhere |= st.integers(0, lengths[1] - 1).map(lambda n: candidates.at(1, n))
    value = data.draw(anywhere)
    for which, (_, start, end, length) in enumerate(candidates.edges(np.array([value])).tolist()):
        assert [candidates.at(which, n) for n in range(start, end)] in ([value], [])
        assert which or end == start + 1
        for n in {0, start - 1, end, length - 1} - {-1, length}:
            candidate = candidates.at(which, n)
            assert bounds[0] <= candidate <= bounds[1]
            assert (candidate < value, candidate > value) == (n < start, n >= end)
    assert candidates.weight == lengths[0] + (lengths[1] << candidates.doublings[1])


def test_draws_have_the_exact_odds_when_many_rows_share_a_piece():
    """Here there are 301 doubles, and the multiples of 1,000 among them weigh 4,096 more."""
    low = 4_503_599_627_370_900.0
    candidates = Candidates(Bounds(lower=low, upper=low + 300))
    offsets = np.array([*range(0, 300, 3), 150, 150, 151])
    offsets.sort()
    share, rate = Fraction(3, 5), Fraction(1, 6)
    points, rank = np.arange(301), float(share) * len(offsets)
    below, through = offsets.searchsorted(points, "left"), offsets.searchsorted(points, "right")
    misses = np.maximum(np.maximum(below - rank, rank - through), 0)
    weights = np.exp(-float(rate) * misses) * np.where(points == 100, 4097, 1)
    drawn = [Percentile(share, rate).draw(low + offsets, candidates) - low for _ in range(6000)]
    # Three neighbouring doubles share a bin. A piece spans six such bins, so its slope shows.
    bins = np.bincount(points // 3, weights) / weights.sum()
    assert_mass_function(np.array(drawn) // 3, range(len(bins)), bins)


def test_without_rows_a_draw_follows_the_weights():
    candidates = Candidates(Bounds(lower=-1e100, upper=1e100))
    percentile = Percentile(Fraction(1, 2), Fraction(1))
    drawn = np.array([percentile.draw(np.empty(0), candidates) for _ in range(2500)])
    # Nearly all doubles are far nearer to zero than any decimal is.
    doubles = 2 * int(np.float64(1e90).view(np.int64)) / candidates.weight
    kinds = np.where(abs(drawn) < 1e90, 0, np.where(drawn < 0, 1, 2))
    assert 1 / 18 < doubles < 1 / 9
    assert_mass_function(kinds, range(3), [doubles, (1 - doubles) / 2, (1 - doubles) / 2])


@pytest.mark.parametrize("rates", sorted(set(itertools.permutations([1, 2, 2, 9], 3))))
def test_ordering_moves_a_draw_only_towards_one_that_is_as_accurate(rates):
    percentiles = [Percentile(Fraction(n, 4), Fraction(r)) for n, r in enumerate(rates, 1)]
    drawn = np.array(list(itertools.product(range(3), repeat=3)), float).T
    ordered = put_in_order(percentiles, drawn)
    assert (np.diff(ordered, axis=0) >= 0).all()
    for this, rate in enumerate(rates):
        trusted = [other for other in range(3) if rates[other] >= rate]
        assert (ordered[this] <= drawn[[n for n in trusted if n <= this]].max(axis=0)).all()
        assert (ordered[this] >= drawn[[n for n in trusted if n >= this]].min(axis=0)).all()


def test_a_margin_allows_for_each_draw_that_may_move_its_percentile():
    candidates = Candidates(Bounds(lower=0, upper=200))
    rates = [Fraction(1, 4), Fraction(2), Fraction(1)]
    percentiles = [Percentile(Fraction(n, 4), rate) for n, rate in enumerate(rates, 1)]
    margins = rank_margins(percentiles, candidates, 0.05)
    chances = [candidates.weight * math.exp(-r * m) for r, m in zip(rates, margins, strict=True)]
    assert chances == pytest.approx([0.05 / 3, 0.05, 0.05 / 2])
