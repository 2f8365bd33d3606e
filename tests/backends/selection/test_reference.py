"""The partition-selection cases of Google's differential-privacy library, through a real server."""

import itertools

import pytest

from epsilond import KeySelection
from tests.support.needs import reference_cases


def selection_of(case):
    return KeySelection(
        # The least epsilon allowed stands in for 1e-20. It moves no probability by 1e-13.
        epsilon=max(case["epsilon"], 2**-50),
        delta=case["delta"],
        l0_sensitivity=case["l0_sensitivity"],
        strategy=case["strategy"],
        min_count=case.get("pre_threshold", 1),
    )


def test_keep_probabilities(dp):
    for case in reference_cases("partition_selection", op="keep_probability"):
        chance = dp.noise.keep_probability(selection_of(case), count=case["count"])
        # The Laplace scale is rounded up by less than 2^-33.
        assert chance == pytest.approx(case["exact_keep_probability"], rel=1e-9, abs=0), case


def test_crossovers(dp):
    (case,) = reference_cases("partition_selection", op="crossovers")
    chances = [dp.noise.keep_probability(selection_of(case), count=count) for count in range(20)]
    rises = [after - now for now, after in itertools.pairwise(chances)]
    assert rises.index(max(rises)) + 1 == case["first_crossover"]
    assert chances.index(1) - 1 == case["second_crossover"]


def test_hard_thresholds_to_the_last_digit_of_a_double(dp):
    for case in reference_cases("partition_selection", op="hard_threshold"):
        needed = dp.noise.count_needed(selection_of(case), probability=1 - 2**-53)
        assert needed == case["hard_threshold"], case
