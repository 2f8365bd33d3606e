"""The discrete Gaussian distribution. docs/mechanisms.md derives the bounds on its tail."""

import functools
import math
from fractions import Fraction

from scipy import special

from epsilond_backends import precise, search
from epsilond_backends.mechanisms import grid
from epsilond_backends.precise import Real
from epsilond_backends.sampling import gaussian
from epsilond_backends.sampling.uniform import Integers

MOST_SUMMED_SIGMA = 64
"""Up to here a tail is summed term by term. Past it, an integral bounds the tail from above."""

# Past this, the variance falls short of sigma² by less than 2^-400 of it.
_MOST_NARROW_SIGMA = 4
_SUM_BITS = precise.PRECISION_BITS + 32


class GaussianSteps(grid.Steps):
    """Mass proportional to f(z) = exp(-z²/(2·sigma²))."""

    is_log_concave = True

    def __init__(self, sigma: Fraction) -> None:
        self._sigma = sigma

    @property
    def scale(self) -> Fraction:
        return self._sigma

    def variance(self) -> Real:
        if self._sigma > _MOST_NARROW_SIGMA:
            return precise.real(self._sigma**2)
        squares = range(1, 25 * math.ceil(self._sigma))
        return 2 * sum(z * z * self._decay(z * z) for z in squares) / self._total

    def sample(self, count: int) -> Integers:
        return gaussian.discrete(self._sigma, count)

    def tail(self, steps: int) -> Real:
        if self._sigma <= MOST_SUMMED_SIGMA:
            return self._sum_from(steps) / self._total if steps > 0 else 1 - self.tail(1 - steps)
        deviations = (steps - Fraction(1, 2)) / self._sigma
        integral = normal_tail(precise.real(deviations))
        # Where f is convex, each term is below its integral over the step around it.
        if deviations >= 1:
            return integral
        return min(integral + precise.real(1 / (8 * self._sigma**2)), precise.real(1))

    def quantile(self, probability: Real) -> int:
        deviations = -float(special.ndtri_exp(float(precise.context().log(probability))))
        return search.least(
            lambda steps: self.tail(steps) <= probability,
            guess=math.ceil(self._sigma * Fraction(deviations) + Fraction(1, 2)),
            step=math.ceil(self._sigma / 2**48),
        )

    @functools.cached_property
    def _total(self) -> Real:
        return 1 + 2 * self._sum_from(1)

    def _sum_from(self, first: int) -> Real:
        """The sum of f(z) for z >= first >= 1, in fixed point as a multiple of its first term."""
        mp = precise.context()
        ratio = int(mp.ldexp(self._decay(2 * first + 1), _SUM_BITS))
        ratio_of_ratios = int(mp.ldexp(self._decay(2), _SUM_BITS))
        total, term = 0, 1 << _SUM_BITS
        while term:
            total += term
            term = term * ratio >> _SUM_BITS
            ratio = ratio * ratio_of_ratios >> _SUM_BITS
        return mp.ldexp(total * self._decay(first**2), -_SUM_BITS)

    def _decay(self, square: int) -> Real:
        return precise.context().exp(-precise.real(square / (2 * self._sigma**2)))


def normal_tail(deviations: Real) -> Real:
    """P(N >= deviations), for a standard normal N. Past 2^64 it is an upper bound."""
    mp = precise.context()
    # mpmath overflows on an argument that no double holds.
    return mp.erfc(min(max(deviations, -(2**64)), 2**64) / mp.sqrt(2)) / 2
