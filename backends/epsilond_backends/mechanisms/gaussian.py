"""The Gaussian mechanism: a discrete Gaussian on a grid too fine to tell from the real line."""

import math
from dataclasses import dataclass
from fractions import Fraction

from epsilond import events
from epsilond.values.mechanisms import Mechanism
from epsilond_backends import precise
from epsilond_backends.mechanisms import gaussian_privacy as privacy
from epsilond_backends.mechanisms import grid
from epsilond_backends.mechanisms.gaussian_steps import GaussianSteps
from epsilond_backends.mechanisms.interface import MechanismBackend, Noise

# In steps squared. Its leak is below 10^-2000, and it widens sigma by under 2^-70.
_SMOOTHING = Fraction(256)
# The most by which rounding the input may stretch the squared sensitivity.
_MOST_STRETCH = 1 + Fraction(1, 2**23)


class GaussianBackend(MechanismBackend):
    """Gaussian noise for (epsilon, delta) or zCDP, sampled exactly on a power-of-two grid."""

    def calibrate(self, mechanism: Mechanism) -> Noise:
        fit = fit_to_grid(mechanism)
        sigma = fit.steps.scale
        multiplier = 1 / privacy.root_above(fit.squared_shift / (sigma**2 - _SMOOTHING))
        return grid.GridNoise(
            fit.steps,
            exponent=fit.exponent,
            l0_sensitivity=mechanism.l0_sensitivity,
            linf_sensitivity=largest_move(mechanism),
            event=events.Gaussian(-precise.round_up(-multiplier)),
            rho=fit.rho(),
        )


@dataclass(frozen=True)
class Fit:
    """Noise in steps of 2^exponent, and the squared l2 sensitivity in those steps."""

    steps: GaussianSteps
    exponent: int
    squared_shift: Fraction

    def rho(self) -> float:
        """Its zCDP, in any dimension (Canonne, Kamath and Steinke, 2020, theorem 14)."""
        return precise.charge_for(self.squared_shift / (2 * self.steps.scale**2))


def fit_to_grid(mechanism: Mechanism) -> Fit:
    """A grid of at least 2^39 steps a sigma, and finer if rounding would cost accuracy."""
    squared_multiplier = _squared_multiplier(mechanism)
    squared_l2 = mechanism.l0_sensitivity * Fraction(largest_move(mechanism)) ** 2
    if mechanism.l2_sensitivity is not None:
        squared_l2 = min(squared_l2, Fraction(mechanism.l2_sensitivity) ** 2)
    exponent = grid.exponent_for(
        check_sigma(mechanism, privacy.root_above(squared_multiplier * squared_l2))
    )
    while True:
        step = Fraction(2) ** exponent
        squared_shift = _squared_shift(mechanism, step)
        if squared_shift * step**2 <= squared_l2 * _MOST_STRETCH:
            sigma = privacy.root_above(squared_multiplier * squared_shift + _SMOOTHING)
            return Fit(GaussianSteps(sigma), exponent, squared_shift)
        exponent -= 1


def largest_move(mechanism: Mechanism) -> float:
    """How far one person can move any one position. Either sensitivity bounds it."""
    bounds = (mechanism.linf_sensitivity, mechanism.l2_sensitivity)
    return min(bound for bound in bounds if bound is not None)


def check_sigma(mechanism: Mechanism, sigma: Fraction) -> Fraction:
    is_by_linf = largest_move(mechanism) == mechanism.linf_sensitivity
    return grid.check_scale(sigma, "linf_sensitivity" if is_by_linf else "l2_sensitivity")


def _squared_multiplier(mechanism: Mechanism) -> Fraction:
    if mechanism.rho is not None:
        return 1 / (2 * precise.allowance(mechanism.rho))
    guarantee = privacy.smoothed_guarantee(
        *privacy.epsilon_and_delta(mechanism), l0=mechanism.l0_sensitivity, smoothing=_SMOOTHING
    )
    return privacy.analytic_multiplier(*guarantee) ** 2


def _squared_shift(mechanism: Mechanism, step: Fraction) -> Fraction:
    """Rounding moves each of the l0 positions by less than one step more."""
    l0 = mechanism.l0_sensitivity
    squared = Fraction(l0 * math.ceil(Fraction(largest_move(mechanism)) / step) ** 2)
    if mechanism.l2_sensitivity is None:
        return squared
    length = Fraction(mechanism.l2_sensitivity) / step + privacy.root_above(Fraction(l0))
    return min(squared, length**2)
