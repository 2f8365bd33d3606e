"""Exact draws from weights of the form size·exp(-x), which is the exponential mechanism.

An index is proposed by whole-number weights that are too large, and kept with the ratio of the true
weight to that one. Floats only shape the proposal, with a margin that keeps it too large.
"""

from collections.abc import Callable
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from epsilond.values.arrays import FloatArray, IntArray
from epsilond_backends.sampling import exponential, uniform

# Just under 1/ln 2, by far more than the error of an estimate.
_HALVINGS_PER_UNIT = 1.4426
# Past this, a weight is below 2^-32 of the best, whatever the sizes are.
FAR = 128
_SPREAD_BITS = 32

Sizes: TypeAlias = NDArray[np.integer[Any]]


def choose(
    penalties: IntArray,
    rate: Fraction,
    sizes: Sizes | None = None,
    doublings: IntArray | None = None,
) -> int:
    """An index i, with probability proportional to sizes[i]·exp(-rate·penalties[i]).

    The penalties and sizes must not be negative, and some size must be positive. `doublings` is as
    in `weighted`.
    """
    sizes = np.ones(len(penalties), np.int64) if sizes is None else sizes
    (possible,) = sizes.nonzero()
    excess = penalties[possible] - penalties[possible].min()
    estimates = excess * float(min(rate, Fraction(FAR)))
    doublings = None if doublings is None else doublings[possible]
    chosen = weighted(estimates, lambda i: rate * int(excess[i]), sizes[possible], doublings)
    return int(possible[chosen])


def weighted(
    estimates: FloatArray,
    exact: Callable[[int], Fraction],
    sizes: Sizes,
    doublings: IntArray | None = None,
) -> int:
    """An index i, with probability proportional to sizes[i]·exp(-exact(i)).

    There must be under 2^30 sizes, all positive, and the least exact(i) must be 0. An estimate may
    exceed its exact(i) by a relative 2^-20, and should be near it, or else at least `FAR`.
    Each size counts 2^doublings[i] times, for doublings from 0 to 80.
    """
    doublings = np.zeros(len(sizes), np.int64) if doublings is None else doublings
    halvings = (np.minimum(estimates, FAR) * _HALVINGS_PER_UNIT).astype(np.int64)
    # Each size is at most 2^length, as rounding to a double cannot cross a power of two.
    lengths = np.frexp(sizes)[1] + doublings
    lowest = int((lengths - halvings).max()) - _SPREAD_BITS
    bounds = np.maximum(lengths - halvings, lowest)
    ends = np.cumsum(1 << (bounds - lowest))
    while True:
        index = int(ends.searchsorted(uniform.one_below(int(ends[-1])), side="right"))
        # size·exp(-x)/2^bound is the product of two chances: size/2^(bound + zeros), and that of
        # U < exp(-x) for a U that starts with so many zero bits.
        bound = int(bounds[index])
        zeros = max(int(lengths[index]) - bound, 0)
        size = int(sizes[index]) << int(doublings[index])
        if uniform.bits(bound + zeros) < size and exponential.is_below(
            uniform.bits(64), zeros + 64, exact(index)
        ):
            return index
