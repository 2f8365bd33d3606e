"""Bounds on the size of noise, taken from a backend's intervals alone."""

import functools

import numpy as np

from epsilond.values.arrays import FloatArray
from epsilond.values.checks import INT64_MAX
from epsilond_backends.mechanisms.interface import Noise

_RUNGS = 32
# The share of alpha that is left to each noise's far tail.
_TAIL = 1 / 32


@functools.lru_cache(4096)
def margin(noise: Noise, alpha: float) -> float:
    """The noise on an integer is at most this in size, except with probability `alpha`."""
    ends = noise.intervals(np.zeros(1, np.int64), alpha)
    reach = max(-int(ends.lower[0]), int(ends.upper[0]))
    # An end that saturated bounds nothing. But a total is within 2^62, and an output within 2^63.
    return float(reach if reach < INT64_MAX else 2**63 + 2**62)


def joint_margin(first: tuple[Noise, float], second: tuple[Noise, float], alpha: float) -> float:
    """The same for a·|X| + b·|Y|, given the independent (X, a) and (Y, b).

    Each size is rounded up to the next of a ladder of margins, whose odds are known, and the
    ladders are convolved. That is about a third tighter than giving half of alpha to each.
    """
    misses = np.geomspace(1, alpha * _TAIL, _RUNGS + 1)
    odds = np.append(-np.diff(misses), misses[-1])

    def ladder(noise: Noise, weight: float) -> FloatArray:
        return np.array([*(weight * margin(noise, miss) for miss in misses[1:].tolist()), np.inf])

    sizes = np.add.outer(ladder(*first), ladder(*second)).ravel()
    largest_first = np.argsort(-sizes)
    passed = np.cumsum(np.outer(odds, odds).ravel()[largest_first])
    # Both factors cover the rounding of the sums, many times over.
    return float(sizes[largest_first[passed.searchsorted(alpha * (1 - 1e-9))]]) * (1 + 1e-12)
