"""Exact comparison of a uniform real number with exp(-x), for rational x."""

import decimal
import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from epsilond_backends.sampling import uniform

_MORE_BITS = 64
_SQUARINGS = 10
# In units of 2^-32. It is four times the error of `_estimate`; see docs/mechanisms.md.
_MARGIN = 2.0**12


def leading_bits(x: Fraction, bits: int) -> int:
    """floor(exp(-x)·2^bits), exactly, for x > 0."""
    if x > bits:
        return 0
    digits = bits // 3 + 20
    while True:
        # Both operations round correctly, so the relative error is below (x + 1)·10^(1 - digits).
        context = decimal.Context(prec=digits)
        estimate = Fraction(context.exp(context.divide(-x.numerator, x.denominator))) * (1 << bits)
        error = estimate * Fraction(bits + 2, 10 ** (digits - 1))
        if (floor := math.floor(estimate - error)) == math.floor(estimate + error):
            return floor
        # exp(-x) is irrational, so enough digits always separate it from an integer.
        digits *= 2


def is_below(prefix: int, bits: int, x: Fraction) -> bool:
    """Whether U < exp(-x), for x >= 0 and a uniform U on [0, 1) whose first `bits` are `prefix`.

    Further bits of U are drawn for as long as they are needed to tell.
    """
    if x == 0:
        return True
    while prefix == (threshold := leading_bits(x, bits)):
        prefix = prefix << _MORE_BITS | uniform.bits(_MORE_BITS)
        bits += _MORE_BITS
    return prefix < threshold


def coins(estimates: NDArray[np.float64], exact: Callable[[int], Fraction]) -> NDArray[np.bool_]:
    """Independent coins. Coin i is true with probability exp(-exact(i)), exactly.

    Each estimate must be within 2^-30·max(1, x) of its x >= 0. The estimates only settle the draws
    that are far from their thresholds, which is all but two in a million.
    """
    prefixes = uniform.words(np.uint32, estimates.size)
    leads = _estimate(estimates)
    leads *= 2.0**32
    leads -= prefixes
    results = leads > 0
    for close in (np.abs(leads, out=leads) <= _MARGIN).nonzero()[0].tolist():
        results[close] = is_below(int(prefixes[close]), 32, exact(close))
    return results


def _estimate(x: NDArray[np.float64]) -> NDArray[np.float64]:
    """exp(-x) to within 2^-22, by sums and products alone, whose errors IEEE 754 bounds."""
    small = np.minimum(x, 32.0)
    small *= 2.0**-_SQUARINGS
    power: NDArray[np.float64] = (small * 0.5 - 1) * small + 1
    for _ in range(_SQUARINGS):
        power *= power
    return power
