"""Outward rounding. An interval is an array whose first axis holds a lower and an upper bound."""

import math
import sys
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.intp]

UNIT = 2.0**-53
"""The largest relative error of one arithmetic operation."""
SLACK = 32 * UNIT
"""Covers a handful of operations and elementary functions, relative to their operands."""
TINY = 1e-305
"""Covers what a handful of operations can lose to underflow."""


def widened(interval: Floats, error: Floats | float = 0.0) -> Floats:
    """Move both ends outward by `error` and a relative `SLACK`. Infinities stay as they are."""
    margin = np.where(np.isfinite(interval), SLACK * np.abs(interval) + (error + TINY), 0.0)
    margin[0] *= -1
    result: Floats = interval + margin
    return result


def around(values: Any, error: Floats | float = 0.0) -> Floats:
    """The interval that holds `values`, widened."""
    return widened(np.array([values, values], dtype=np.float64), error)


def difference(left: Floats, right: Floats) -> Floats:
    return widened(left - right[::-1])


def enclosing(exact: Fraction) -> tuple[float, float]:
    """The nearest floats at or below and at or above `exact`, which is not negative."""
    nearest = float(min(exact, Fraction(sys.float_info.max)))
    lower = nearest if nearest <= exact else math.nextafter(nearest, 0)
    return lower, nearest if nearest >= exact else math.nextafter(nearest, math.inf)


def log_weighted_sum(weights: Floats, logs: Floats) -> Floats:
    """Bound log Σ w·exp(logs) over axis 1 of the interval `logs`. The weights are scaled to 1."""
    log_weights = np.log(weights)[:, None] - math.log(weights.sum())
    terms = widened(around(log_weights, UNIT * len(weights) + SLACK) + logs)
    top = terms.max(axis=1)
    base = np.where(np.isfinite(top), top, 0.0)
    total = base + np.log(np.exp(terms - base[:, None]).sum(axis=1))
    return widened(total, SLACK + 4 * UNIT * len(weights))


def mixed_loss(weights: Floats, losses: Floats) -> Floats:
    """As `log_weighted_sum`, but a result near 0 keeps its relative precision."""
    growth = np.expm1(losses)
    total = weights.sum()
    error = (SLACK + 4 * UNIT * len(weights)) * (weights @ np.abs(growth))
    excess = widened(weights @ growth / total, error)
    result = widened(np.log1p(excess))
    far = ~((excess > -0.9) & (excess < 1e300)).all(axis=0)
    if far.any():
        result[:, far] = log_weighted_sum(weights, losses[:, :, far])
    return result
