"""Rules that keep a key if its noisy count reaches a threshold, and show no count."""

from fractions import Fraction

import numpy as np

from epsilond.values.arrays import IntArray
from epsilond.values.mechanisms import Gaussian
from epsilond.values.selection import KeySelection, KeyStrategy
from epsilond_backends import precise
from epsilond_backends.mechanisms import gaussian, grid
from epsilond_backends.mechanisms.gaussian_privacy import MOST_EPSILON
from epsilond_backends.mechanisms.laplace import TwoSidedGeometric
from epsilond_backends.precise import Real
from epsilond_backends.sampling.uniform import INT64_BOUND
from epsilond_backends.selection.interface import KeyRule, Mask


class Thresholding(KeyRule):
    """Each person is 2^shift steps of the noise, so counts need no rounding."""

    def __init__(
        self, selection: KeySelection, steps: grid.Steps, *, shift: int, delta: Fraction
    ) -> None:
        super().__init__(selection)
        self._steps = steps
        self._shift = shift
        self._margin = grid.threshold_steps(steps, delta, selection.l0_sensitivity)

    def _chance(self, count: int) -> Real:
        return self._steps.tail(self._margin - (count - 1 << self._shift))

    def _draw(self, counts: IntArray) -> Mask:
        kept = np.empty(counts.size, bool)
        for start in range(0, counts.size, grid.BLOCK):
            block = slice(start, start + grid.BLOCK)
            noise = self._steps.sample(counts[block].size)
            if abs(self._margin) >= INT64_BOUND or self._shift > 62:
                noise = noise.astype(object)
            kept[block] = noise - self._margin >> self._shift >= 1 - counts[block]
        return kept


class LaplaceThresholding(Thresholding):
    strategy = KeyStrategy.LAPLACE

    def __init__(self, selection: KeySelection) -> None:
        assert selection.epsilon is not None
        scale = selection.l0_sensitivity / min(precise.allowance(selection.epsilon), MOST_EPSILON)
        shift = max(-grid.exponent_for(scale), 0)
        steps = TwoSidedGeometric(scale * 2**shift)
        super().__init__(selection, steps, shift=shift, delta=precise.allowance(selection.delta))


class GaussianThresholding(Thresholding):
    """With an epsilon, the noise and the threshold each get half of delta."""

    strategy = KeyStrategy.GAUSSIAN

    def __init__(self, selection: KeySelection) -> None:
        delta = precise.allowance(selection.delta)
        noise_delta = None if selection.epsilon is None else -precise.round_up(-delta / 2)
        fit = gaussian.fit_to_grid(
            Gaussian(
                epsilon=selection.epsilon,
                delta=noise_delta,
                rho=selection.rho,
                l0_sensitivity=selection.l0_sensitivity,
                linf_sensitivity=1,
            )
        )
        self.rho = fit.rho()
        """The zCDP of the noise alone."""
        self.threshold_delta = delta if noise_delta is None else delta / 2
        # A coarser grid than 1 would have stretched the sensitivity, so the shift is not negative.
        super().__init__(selection, fit.steps, shift=-fit.exponent, delta=self.threshold_delta)
