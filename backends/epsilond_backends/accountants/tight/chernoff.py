"""Bounds on delta from the moments of the loss, and the search for the best moment."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from epsilond_backends.accountants.tight.atoms import Atoms
from epsilond_backends.accountants.tight.rounding import SLACK, Floats

_MAX_OCTAVE = 400
_LADDER = np.linspace(-1, 1, 13)


@dataclass(frozen=True)
class Moments:
    """Upper bounds on log E[exp(tilt·loss)] at several tilts, of which `best` costs the least."""

    tilts: Floats
    cumulants: Floats
    best: int

    @property
    def tilt(self) -> float:
        return float(self.tilts[self.best])

    def log_deltas(self, epsilon: float) -> Floats:
        return log_deltas(self.tilts, self.cumulants, epsilon)


def log_deltas(tilts: Floats, cumulants: Floats, epsilon: float) -> Floats:
    """Bound log delta from above, as 1 - exp(-x) <= exp(t·x)·t^t / (t + 1)^(t + 1) for all x."""
    drop = tilts * np.log1p(1 / tilts) + np.log1p(tilts) + tilts * epsilon
    bounds: Floats = cumulants - drop + SLACK * (np.abs(cumulants) + np.abs(drop))
    return bounds


def search(atoms: Atoms, cost: Callable[[Floats, Floats], Floats], near: float | None) -> Moments:
    """Minimise a `cost` of tilts and cumulants that has one valley, to within 6% of the tilt."""
    centre, reach = (0.0, 108.0) if near is None else (float(np.log2(near)), 3.0)
    tilts, cumulants, costs = [], [], []
    for _ in range(12):
        octaves = np.clip(centre + reach * _LADDER, -_MAX_OCTAVE, _MAX_OCTAVE)
        tilts.append(np.exp2(octaves))
        cumulants.append(atoms.cumulants(tilts[-1]))
        costs.append(np.fmin(cost(tilts[-1], cumulants[-1]), np.inf))
        best = int(np.argmin(costs[-1]))
        centre = octaves[best]
        if reach < 1:
            break
        # A best tilt at the end of the ladder says that the valley lies further out.
        at_end = best in (0, len(_LADDER) - 1) and len(tilts) < 3
        reach = min(reach * 6, 108) if at_end else reach / 6
    best = int(np.argmin(np.concatenate(costs)))
    return Moments(np.concatenate(tilts), np.concatenate(cumulants), best)
