"""Two-sided geometric noise, cut off at a bound: the error has a hard limit, for a small delta."""

import bisect
import math
from fractions import Fraction

import numpy as np

from epsilond import Mechanism, errors, events
from epsilond_backends import precise
from epsilond_backends.mechanisms.grid import GridNoise, Steps, check_scale
from epsilond_backends.mechanisms.interface import MechanismBackend, Noise
from epsilond_backends.mechanisms.laplace import TwoSidedGeometric
from epsilond_backends.precise import Real
from epsilond_backends.sampling.uniform import Integers


class Bounded(Steps):
    """`uncut`, given that it lies in [-bound, bound]."""

    def __init__(self, uncut: TwoSidedGeometric, bound: int) -> None:
        self._uncut = uncut
        self._bound = bound

    @property
    def scale(self) -> Fraction:
        return self._uncut.scale

    def sample(self, count: int) -> Integers:
        draws = self._uncut.sample(count)
        while (outside := np.abs(draws) > self._bound).any():
            redrawn = self._uncut.sample(int(outside.sum()))
            draws = draws.astype(np.result_type(draws, redrawn))
            draws[outside] = redrawn
        return draws

    def tail(self, steps: int) -> Real:
        steps = min(max(steps, -self._bound), self._bound + 1)
        return (self._uncut.tail(steps) - self._cut_off()) / (1 - 2 * self._cut_off())

    def quantile(self, probability: Real) -> int:
        candidates = range(-self._bound, self._bound + 2)
        index = bisect.bisect_left(candidates, True, key=lambda k: self.tail(k) <= probability)
        return candidates[index]

    def variance(self) -> Real:
        # Past the bound, the noise is bound + 1 plus a geometric variable with this mean.
        mean = 1 / precise.context().expm1(precise.real(1 / self.scale))
        square_past_bound = (self._bound + 1 + mean) ** 2 + mean * (1 + mean)
        cut = 2 * self._cut_off()
        return (self._uncut.variance() - cut * square_past_bound) / (1 - cut)

    def _cut_off(self) -> Real:
        return self._uncut.tail(self._bound + 1)


class BoundedLaplaceBackend(MechanismBackend):
    """Integer noise with a hard limit on its size, for (epsilon, delta)-DP."""

    option_names = frozenset({"max_error"})

    def calibrate(self, mechanism: Mechanism) -> Noise:
        epsilon, delta, linf = mechanism.epsilon, mechanism.delta, mechanism.linf_sensitivity
        if epsilon is None or not delta:
            raise errors.InvalidArgument("is required, together with epsilon", field="delta")
        if linf is None or mechanism.l2_sensitivity is not None:
            raise errors.InvalidArgument("is not used; give linf alone", field="l2_sensitivity")
        l0, shift = mechanism.l0_sensitivity, math.ceil(linf)
        uncut = TwoSidedGeometric(check_scale(l0 * shift / precise.allowance(epsilon)))
        # Only the last `shift` values at one end give a neighbour away. All else costs epsilon.
        # At most a quarter is cut from each end, so that sampling seldom has to draw again.
        per_position = min(precise.allowance(delta) / l0, Fraction(1, 4))
        bound = shift + uncut.quantile(precise.deflate(precise.real(per_position))) - 1
        max_error = mechanism.options.get("max_error", str(2**61))
        if not max_error.isdecimal() or bound > min(int(max_error), 2**61):
            message = f"max_error must be a whole number from {bound} to 2^61 for this guarantee"
            raise errors.InvalidArgument(message, field="options")
        return GridNoise(
            Bounded(uncut, bound),
            exponent=0,
            l0_sensitivity=l0,
            linf_sensitivity=linf,
            event=events.EpsilonDelta(epsilon=epsilon, delta=delta),
            integers_only=True,
        )
