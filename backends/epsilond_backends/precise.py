"""Arithmetic on public parameters, with far more digits than a double and a chosen rounding."""

import math
import sys
import threading
from fractions import Fraction
from typing import Any, TypeAlias

import mpmath

Real: TypeAlias = Any
"""An mpmath number."""

PRECISION_BITS = 384
# Covers the rounding errors of a formula that loses up to 128 bits to cancellation.
_MARGIN_BITS = 240

_local = threading.local()


def context() -> Any:
    """This thread's mpmath context. mpmath changes a context's precision while it works."""
    if not hasattr(_local, "context"):
        _local.context = mpmath.MPContext()
        _local.context.prec = PRECISION_BITS
    return _local.context


def real(value: Fraction | float) -> Real:
    numerator, denominator = value.as_integer_ratio()
    return context().mpf(numerator) / denominator


def fraction(value: Real) -> Fraction:
    """The same number, exactly. It must not be negative."""
    return int(value.man) * Fraction(2) ** int(value.exp)


def inflate(value: Real) -> Real:
    """A positive result, made larger by more than the error of computing it."""
    return value + context().ldexp(value, -_MARGIN_BITS)


def deflate(value: Real) -> Real:
    """A positive result, made smaller by more than the error of computing it."""
    return value - context().ldexp(value, -_MARGIN_BITS)


def round_up(value: Real | Fraction) -> float:
    """The least double that is at least `value`."""
    if value > sys.float_info.max:
        return math.inf
    nearest = float(value)
    return math.nextafter(nearest, math.inf) if nearest < value else nearest


def allowance(amount: float) -> Fraction:
    """The most that may be spent of an epsilon, delta or rho.

    A budget is charged the shortest decimal that names the double, which may be the smaller.
    """
    return min(Fraction(amount), Fraction(repr(amount)))


def charge_for(cost: Fraction) -> float:
    """The least double whose `allowance` covers `cost`."""
    amount = round_up(cost)
    is_enough = math.isinf(amount) or allowance(amount) >= cost
    return amount if is_enough else math.nextafter(amount, math.inf)
