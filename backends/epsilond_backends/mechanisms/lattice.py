"""Exact arithmetic on the multiples of a power of two.

Each function gives a result that depends on its input only through round(input/grid) + steps,
where rounding takes ties upward. That is what carries the guarantee over to doubles and int64s.
"""

import math
import sys
from fractions import Fraction

import numpy as np

from epsilond.values.arrays import FloatArray, IntArray
from epsilond.values.checks import INT64_MAX, INT64_MIN
from epsilond_backends.sampling.uniform import Integers

_HALF = Fraction(1, 2)
_MAX_FLOAT = sys.float_info.max


def exponent_at_or_above(value: Fraction) -> int:
    """The least k with 2^k >= value."""
    exponent = value.numerator.bit_length() - value.denominator.bit_length()
    return exponent if Fraction(2) ** exponent >= value else exponent + 1


def nearest(value: Fraction) -> int:
    return math.floor(value + _HALF)


def move_floats(values: FloatArray, steps: Integers, exponent: int) -> FloatArray:
    """The double nearest to (round(value/grid) + steps)·grid, for grid = 2^exponent."""
    if steps.dtype == object or np.abs(steps).max(initial=0) > 2**53:
        return _move_floats_slowly(values, steps, exponent)
    grid = 2.0**exponent
    # A double this large is on the grid already, and dividing it could overflow.
    bound = 2.0**52 * grid
    small = np.minimum(np.maximum(values, -bound), bound)
    scaled = small / grid
    rounded = np.floor(scaled)
    # Adding a half before the floor would round up the double just below a half.
    rounded += scaled - rounded >= 0.5
    # Both terms are exact, so the sum is rounded once. The grid is too fine for it to overflow.
    moved: FloatArray = np.where(small == values, rounded * grid, values) + steps * grid
    return moved


def _move_floats_slowly(values: FloatArray, steps: Integers, exponent: int) -> FloatArray:
    grid = Fraction(2) ** exponent
    sums = (
        (nearest(Fraction(value) / grid) + step) * grid
        for value, step in zip(values.tolist(), steps.tolist(), strict=True)
    )
    return np.array([float(min(max(exact, -_MAX_FLOAT), _MAX_FLOAT)) for exact in sums])


def move_ints(values: IntArray, steps: Integers, exponent: int) -> IntArray:
    """The int64 nearest to (round(value/grid) + steps)·grid, for grid = 2^exponent."""
    if exponent <= 0:
        return add_saturating(values, _shift_rounding(steps, -exponent))
    if steps.dtype == object or exponent > 62:
        exact = (_shift_rounding(values.astype(object), exponent) + steps) << exponent
        return _saturate(exact)
    sums = _shift_rounding(values, exponent) + steps
    least, most = INT64_MIN >> exponent, INT64_MAX >> exponent
    return np.where(sums > most, INT64_MAX, np.clip(sums, least, most) << exponent)


def add_saturating(values: IntArray, amounts: Integers) -> IntArray:
    if amounts.dtype != np.int64:
        return _saturate(values.astype(object) + amounts.astype(object))
    least = INT64_MIN - np.minimum(amounts, 0)
    most = INT64_MAX - np.maximum(amounts, 0)
    sums: IntArray = np.minimum(np.maximum(values, least), most) + amounts
    return sums


def _shift_rounding(values: Integers, shift: int) -> Integers:
    """round(value/2^shift), in a way that cannot overflow."""
    if shift == 0:
        return values
    halves = values >> (shift - 1 if values.dtype == object else min(shift - 1, 63))
    return (halves >> 1) + (halves & 1)


def _saturate(values: Integers) -> IntArray:
    return np.clip(values, INT64_MIN, INT64_MAX).astype(np.int64)
