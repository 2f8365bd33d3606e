"""Bounds on delta from the moments of the loss, and the search for the best moment."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from epsilond_backends.accountants.tight.atoms import Atoms
from epsilond_backends.accountants.tight.rounding import SLACK, Floats

# Tilts to try, in octaves. Those far above the best one bound the upper tail.
_NEARBY = np.array([-1, -0.6, -0.35, -0.2, -0.1, 0, 0.1, 0.2, 0.35, 0.6, 1, 1.6, 2.5])
_LADDER = np.linspace(-1, 1, 21)
_REACHES = (200, 20, 2)


@dataclass(frozen=True)
class Moments:
    """Bounds delta(epsilon) <= exp(height - tilt·epsilon). Tilt number `best` suits the goal."""

    tilts: Floats
    heights: Floats
    best: int

    @property
    def tilt(self) -> float:
        return float(self.tilts[self.best])

    def log_deltas(self, epsilon: float) -> Floats:
        return self.heights - self.tilts * (epsilon * (1 - SLACK))


def search(atoms: Atoms, cost: Callable[[Floats, Floats], Floats], near: float | None) -> Moments:
    """Minimise a `cost` of tilts and heights that has one valley, looking `near` a tilt first."""

    def measured(tilts: Floats) -> Moments:
        heights = _heights(tilts, atoms.cumulants(tilts))
        return Moments(tilts, heights, int(np.fmin(cost(tilts, heights), np.inf).argmin()))

    if near is not None:
        moments = measured(near * np.exp2(_NEARBY))
        if abs(_NEARBY[moments.best]) < 0.5:
            return moments
    tilt = 1.0
    for reach in _REACHES:
        tilt = measured(tilt * np.exp2(reach * _LADDER)).tilt
    return measured(tilt * np.exp2(_NEARBY))


def _heights(tilts: Floats, cumulants: Floats) -> Floats:
    """For all x, 1 - exp(-x) <= exp(t·x)·t^t / (t + 1)^(t + 1)."""
    drop = tilts * np.log1p(1 / tilts) + np.log1p(tilts)
    heights: Floats = cumulants - drop + SLACK * (np.abs(cumulants) + drop)
    return heights
