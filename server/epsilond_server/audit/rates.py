"""Exact (Clopper-Pearson) bounds on a probability. Each is wrong with chance at most `alpha`."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from epsilond.values.arrays import FloatArray


def at_least(hits: ArrayLike, trials: int, alpha: float) -> FloatArray:
    count = np.asarray(hits)
    return np.where(
        count > 0, special.betaincinv(np.maximum(count, 1), trials - count + 1, alpha), 0
    )


def at_most(hits: ArrayLike, trials: int, alpha: float) -> FloatArray:
    return 1 - at_least(trials - np.asarray(hits), trials, alpha)


def any_of(keys: int, per_key: float) -> float:
    """The chance that at least one of so many independent keys passes."""
    return float(-np.expm1(keys * np.log1p(-per_key))) if per_key < 1 else 1.0
