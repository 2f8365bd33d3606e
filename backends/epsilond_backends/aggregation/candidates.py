"""The values that a percentile may take, and their weights. The bounds alone fix both.

Every double between the bounds is a candidate, so no row is rounded, however wide they are. Nearly
all doubles are tiny, though, and a tie would be one among 2^62. So about nine tenths of the weight
goes to some 10^5 evenly spaced decimals, such as the whole cents.
"""

import math

import numpy as np
from numpy.typing import NDArray

from epsilond.values.aggregation import Bounds
from epsilond.values.arrays import FloatArray, IntArray
from epsilond.values.checks import INT64_MAX

_LEAST_DECIMALS = 2**15
# No decimal is more steps than this from zero, so rounding cannot confuse one with the next.
_MOST_STEPS = 2**45
# The decimals together outweigh the doubles by this, or by up to twice this.
_FAVOUR = 8


class Candidates:
    """Two ascending lists: the doubles, which are list 0, and the decimals, which are list 1."""

    def __init__(self, bounds: Bounds) -> None:
        self.bounds = bounds
        ends = np.array([bounds.lower, bounds.upper])
        self._exponent = max(
            math.floor(math.log10((bounds.upper - bounds.lower) / _LEAST_DECIMALS)),
            math.ceil(math.log10(max(-bounds.lower, bounds.upper) / _MOST_STEPS)),
        )
        self._first_double, last_double = _ordinals(ends).tolist()
        from_here, past_here = self._decimals_from(ends)
        self._first_decimal = int(from_here[0])
        doubles = last_double + 1 - self._first_double
        decimals = int(past_here[1]) - self._first_decimal
        self._lengths = np.array([doubles, decimals], np.uint64)
        self.doublings = (0, (_FAVOUR * doubles // max(decimals, 1)).bit_length())
        """For each list, the power of two that each of its candidates weighs."""
        self.weight: int = doubles + (decimals << self.doublings[1])
        """Of all the candidates together."""

    def edges(self, marks: FloatArray) -> NDArray[np.uint64]:
        """Cuts each list before and after each of these ascending values within the bounds.

        A row holds the positions at which the pieces of one list start, and then its length.
        """
        edges = np.zeros((2, 2 * len(marks) + 2), np.uint64)
        # There can be over 2^63 doubles, and a difference that wraps is right as an unsigned one.
        edges[0, 1:-1:2] = (_ordinals(marks) - self._first_double).view(np.uint64)
        edges[0, 2:-1:2] = edges[0, 1:-1:2] + np.uint64(1)
        from_here, past_here = self._decimals_from(marks)
        edges[1, 1:-1:2] = from_here - self._first_decimal
        edges[1, 2:-1:2] = past_here - self._first_decimal
        edges[:, -1] = self._lengths
        return edges

    def at(self, which: int, position: int) -> float:
        if which:
            return float(self._decimals(np.array(self._first_decimal + position, float)))
        ordinal = self._first_double + position
        return math.copysign(np.int64(abs(ordinal)).view(np.float64), ordinal)

    def _decimals_from(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The steps from zero to the first decimal at or above each value, and the first above."""
        steps = np.rint(values / 10.0**self._exponent)
        nearest = self._decimals(steps)
        return steps + (nearest < values), steps + (nearest <= values)

    def _decimals(self, steps: FloatArray) -> FloatArray:
        # 1999/100 is the double that "19.99" is read as, which 1999·0.01 is not.
        power = float(10 ** abs(self._exponent))
        return steps / power if self._exponent < 0 else steps * power


def _ordinals(values: FloatArray) -> IntArray:
    """Consecutive integers for consecutive doubles, with both zeros at 0."""
    bits = values.view(np.int64)
    return np.where(bits < 0, -(bits & INT64_MAX), bits)
