from hypothesis import given
from hypothesis import strategies as st

from epsilond_backends import search


@given(st.integers(), st.integers(), st.integers(1, 2**70))
def test_the_turning_point_is_found_from_any_guess(answer, guess, step):
    assert search.least(lambda value: value >= answer, guess=guess, step=step) == answer
