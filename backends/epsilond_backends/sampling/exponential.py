"""Exact comparison of a uniform real number with exp(-x), for rational x."""

import decimal
import math
from fractions import Fraction

from epsilond_backends.sampling import uniform

_MORE_BITS = 64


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
