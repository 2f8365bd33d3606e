"""Exact arithmetic on the multiples of a power of two.

Each function gives a result that depends on its input only through round(input/grid) + steps,
where rounding takes ties upward. That is what carries the guarantee over to doubles and int64s.
"""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import TypeVar

import numpy as np

from epsilond.values.arrays import FloatArray, IntArray, Vector, is_integer
from epsilond.values.checks import INT64_MAX, INT64_MIN
from epsilond_backends.sampling.uniform import Integers

_HALF = Fraction(1, 2)

Whole = TypeVar("Whole", int, IntArray)


def exponent_at_or_above(value: Fraction) -> int:
    """The least k with 2^k >= value."""
    exponent = value.numerator.bit_length() - value.denominator.bit_length()
    return exponent if Fraction(2) ** exponent >= value else exponent + 1


def nearest(value: Fraction) -> int:
    return math.floor(value + _HALF)


def move_float(value: float, steps: int, exponent: int) -> float:
    """The double nearest to (round(value/grid) + steps)·grid, for grid = 2^exponent."""
    numerator, denominator = value.as_integer_ratio()
    total = _shift_rounding(numerator, denominator.bit_length() - 1 + exponent) + steps
    # Python rounds correctly when it divides integers, or makes a float of one.
    return total / (1 << -exponent) if exponent < 0 else float(total << exponent)


def move_int(value: int, steps: int, exponent: int) -> int:
    """The int64 nearest to (round(value/grid) + steps)·grid, for grid = 2^exponent."""
    total = _shift_rounding(_shift_rounding(value, exponent) + steps, -exponent)
    return min(max(total, INT64_MIN), INT64_MAX)


def move_each(values: Vector, steps: Iterable[int], exponent: int) -> Vector:
    """`move_float` or `move_int` on one value at a time, for steps of any size."""
    move = move_int if is_integer(values) else move_float
    pairs = zip(values.tolist(), steps, strict=True)
    return np.array([move(value, step, exponent) for value, step in pairs], values.dtype)


def move_floats(values: FloatArray, steps: Integers, exponent: int) -> FloatArray:
    """`move_float` on whole vectors."""
    if steps.dtype == object or np.abs(steps).max(initial=0) > 2**53:
        return move_each(values, steps.tolist(), exponent)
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


def move_ints(values: IntArray, steps: Integers, exponent: int) -> IntArray:
    """`move_int` on whole vectors."""
    if steps.dtype == object or exponent > 62:
        return move_each(values, steps.tolist(), exponent)
    if exponent <= 0:
        return add_saturating(values, _shift_rounding(steps, min(-exponent, 64)))
    sums = _shift_rounding(values, exponent) + steps
    least, most = INT64_MIN >> exponent, INT64_MAX >> exponent
    return np.where(sums > most, INT64_MAX, np.clip(sums, least, most) << exponent)


def add_saturating(values: IntArray, amounts: Integers) -> IntArray:
    if amounts.dtype != np.int64:
        exact = values.astype(object) + amounts.astype(object)
        return np.asarray(np.clip(exact, INT64_MIN, INT64_MAX), np.int64)
    least = INT64_MIN - np.minimum(amounts, 0)
    most = INT64_MAX - np.maximum(amounts, 0)
    sums: IntArray = np.minimum(np.maximum(values, least), most) + amounts
    return sums


def _shift_rounding(value: Whole, shift: int) -> Whole:
    """round(value/2^shift). For shift >= 0 it cannot overflow."""
    if shift <= 0:
        return value << -shift
    halves = value >> shift - 1
    return (halves >> 1) + (halves & 1)
