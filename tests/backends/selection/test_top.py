import itertools
import sys

import numpy as np
import pytest
from scipy import special

from epsilond.values.selection import TopSelection
from epsilond_backends.selection.top import select_top
from tests.support.statistics import assert_mass_function

MOST = sys.float_info.max


def test_a_ranking_is_two_rounds_of_the_exponential_mechanism():
    scores, pairs = np.array([1.0, 3.0, 2.0]), list(itertools.permutations(range(3), 2))
    weights = np.exp(scores * 4 / (2 * 2 * 2))
    expected = [
        weights[a] / weights.sum() * weights[b] / (weights.sum() - weights[a]) for a, b in pairs
    ]
    selection = TopSelection(k=2, epsilon=4, sensitivity=2)
    seen = [pairs.index(tuple(select_top(scores, selection))) for _ in range(3000)]
    assert_mass_function(seen, range(6), expected)


def test_monotonic_scores_get_twice_the_rate_in_every_block_of_ranks():
    offsets = np.array([4, 0, 3, 0, 5, 1, 4, 2, 2])
    selection = TopSelection(epsilon=0.4, sensitivity=1, monotonic=True)
    # No double tells these integers apart.
    seen = [select_top(2**62 + offsets, selection)[0] for _ in range(3500)]
    assert_mass_function(seen, range(9), special.softmax(0.4 * offsets))


@pytest.mark.parametrize(
    ("scores", "sensitivity"),
    [([0.0, MOST, -MOST, 5e-324], 5e-324), ([0, 2**63 - 1, -(2**63), 1], 1)],
)
def test_the_whole_range_of_scores_is_ranked(scores, sensitivity):
    selection = TopSelection(k=4, epsilon=MOST, sensitivity=sensitivity)
    assert select_top(np.array(scores), selection) == [1, 3, 0, 2]


def test_no_candidate_is_drawn_twice():
    selection = TopSelection(k=100, epsilon=2**-50, sensitivity=MOST)
    assert sorted(select_top(np.arange(100), selection)) == list(range(100))
