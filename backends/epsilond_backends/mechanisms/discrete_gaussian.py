"""The discrete Gaussian mechanism, on the integers."""

import math
from collections.abc import Iterator
from fractions import Fraction

from epsilond import events
from epsilond.values.mechanisms import Mechanism
from epsilond_backends import precise
from epsilond_backends.mechanisms import gaussian_privacy as privacy
from epsilond_backends.mechanisms import grid
from epsilond_backends.mechanisms.gaussian import Fit, check_sigma, largest_move
from epsilond_backends.mechanisms.gaussian_steps import MOST_SUMMED_SIGMA, GaussianSteps
from epsilond_backends.mechanisms.interface import MechanismBackend, Noise
from epsilond_backends.precise import Real

# Less smoothing adds less variance and leaks more. The last suits every l0 and epsilon.
_SMOOTHINGS = (Fraction(1, 2), Fraction(1), Fraction(8))


class DiscreteGaussianBackend(MechanismBackend):
    """Gaussian noise on the integers, for (epsilon, delta) or zCDP, sampled exactly."""

    def calibrate(self, mechanism: Mechanism) -> Noise:
        shift = math.ceil(largest_move(mechanism))
        squared_shift = Fraction(mechanism.l0_sensitivity * shift**2)
        if mechanism.l2_sensitivity is not None:
            # Integers need no rounding, and two vectors of them that differ are at least 1 apart.
            squared_l2 = max(Fraction(mechanism.l2_sensitivity) ** 2, Fraction(1))
            squared_shift = min(squared_shift, squared_l2)
        sigma = check_sigma(mechanism, _sigma(mechanism, shift, squared_shift))
        fit = Fit(GaussianSteps(sigma), 0, squared_shift)
        return grid.GridNoise(
            fit.steps,
            exponent=0,
            l0_sensitivity=mechanism.l0_sensitivity,
            linf_sensitivity=shift,
            # A Gaussian event would understate: the discrete curve crosses the continuous one.
            event=events.Zcdp(fit.rho(), additive=True),
            rho=fit.rho(),
            integers_only=True,
        )


def _sigma(mechanism: Mechanism, shift: int, squared_shift: Fraction) -> Fraction:
    if mechanism.rho is not None:
        return privacy.root_above(squared_shift / (2 * precise.allowance(mechanism.rho)))
    epsilon, delta = privacy.epsilon_and_delta(mechanism)
    l0 = mechanism.l0_sensitivity
    sigma = privacy.root_above(min(_sufficient_variances(epsilon, delta, l0, squared_shift)))
    if l0 == 1 and sigma <= MOST_SUMMED_SIGMA:
        return privacy.narrowed(sigma, shift, epsilon, delta)
    return sigma


def _sufficient_variances(
    epsilon: Real, delta: Real, l0: int, squared_shift: Fraction
) -> Iterator[Fraction]:
    yield squared_shift / (2 * privacy.rho_within(epsilon, delta))
    for smoothing in _SMOOTHINGS:
        guarantee = privacy.smoothed_guarantee(epsilon, delta, l0=l0, smoothing=smoothing)
        if guarantee[0] > epsilon / 2:
            yield privacy.analytic_multiplier(*guarantee) ** 2 * squared_shift + smoothing
