"""Finite stand-ins for a composition: one that reveals more than it does, and one less."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from epsilond_backends.accountants.tight.composition import Composition
from epsilond_backends.accountants.tight.rounding import SLACK, TINY, UNIT, Floats, Integers

_BLOCK = 2**17


@dataclass(frozen=True)
class Atoms:
    """The privacy loss of each step as point masses, one step after another.

    A step may instead escape, to a loss too large to be worth tracking. The composition's delta is
    bounded by that of the sum of the losses, plus exp(log_escape_p) - exp(epsilon + log_escape_q).
    """

    is_upper: bool
    losses: Floats
    log_masses: Floats
    sizes: Integers
    runs: Floats
    variance: float
    log_escape_p: float
    log_escape_q: float

    @property
    def always_escapes(self) -> bool:
        return not self.sizes.all()

    @cached_property
    def starts(self) -> Integers:
        starts: Integers = self.sizes.cumsum() - self.sizes
        return starts

    def log_escape(self, epsilon: float) -> float:
        """Bound the log of what escapes add to delta."""
        if self.log_escape_q == -math.inf:
            return self.log_escape_p
        excess = epsilon + self.log_escape_q - self.log_escape_p
        excess += SLACK * (epsilon - self.log_escape_q - self.log_escape_p)
        return self.log_escape_p + math.log(-math.expm1(excess)) if excess < 0 else -math.inf

    def step_cumulants(self, tilts: Floats) -> Floats:
        """Bound log E[exp(tilt·loss)] from above, with a row for each positive tilt."""
        losses, log_masses = self._raised
        terms = np.multiply.outer(tilts, losses) + log_masses
        tops = np.maximum.reduceat(terms, self.starts, axis=1)
        terms -= tops.repeat(self.sizes, axis=1)
        # The floor keeps exp off its slow path for results that underflow.
        sums = np.add.reduceat(np.exp(np.maximum(terms, -700)), self.starts, axis=1)
        bounds: Floats = tops + np.log(sums) + SLACK * (np.abs(tops) + 4) + 2 * UNIT * self.sizes
        return bounds

    def cumulants(self, tilts: Floats) -> Floats:
        """As `step_cumulants`, for the sum of all losses."""
        rows = max(1, _BLOCK // len(self.losses))
        steps = np.concatenate(
            [self.step_cumulants(tilts[row : row + rows]) for row in range(0, len(tilts), rows)]
        )
        gaussian = self.variance * tilts * (tilts + 1) / 2
        error = (SLACK + UNIT * len(self.runs)) * (np.abs(steps) @ self.runs + np.abs(gaussian))
        bounds: Floats = steps @ self.runs + gaussian + error
        return bounds

    @cached_property
    def _raised(self) -> tuple[Floats, Floats]:
        return (
            self.losses + SLACK * np.abs(self.losses),
            self.log_masses + SLACK * np.abs(self.log_masses),
        )


def dominating(composition: Composition, cut: float) -> Atoms:
    """Split each cell between its two ends, keeping its mass under both P and Q.

    This is the connect-the-dots method of Doroshenko et al. (2022). A cell that lies past `cut`
    is split between `cut` and infinity.
    """
    cells, owners = composition.cells, composition.owners
    past = cells.low[0] >= cut
    bottom, lower_end = np.where(past, cut, cells.low)
    top = np.where(past, np.inf, cells.high[1])
    share = np.expm1(bottom - cells.merged[1]) / np.expm1(bottom - top)
    share = np.where(share < 1, np.maximum(share, 0), 1.0)  # A single loss gives 0/0.
    share = np.minimum(share * (1 + SLACK) + TINY, 1)
    log_p = np.minimum(cells.log_p[1], 0)
    rising, falling = log_p + np.log(share), log_p + np.log1p(-share)

    # Neighbours share an end, and one atom there halves the work.
    step = -1 if composition.is_swapped else 1
    ends, below, above, owner = top[::step], falling[::step], rising[::step], owners[::step]
    shared = np.flatnonzero((ends[:-1] == lower_end[::step][1:]) & (owner[:-1] == owner[1:]))
    above[shared] = np.logaddexp(above[shared], below[shared + 1])
    below[shared + 1] = -np.inf

    losses = np.array([lower_end, top]).ravel("F")
    log_masses = np.array([falling, rising]).ravel("F") * (1 - SLACK) + SLACK
    owners = owners.repeat(2)
    escapes = losses == np.inf
    kept = ~escapes & (losses != -np.inf) & (log_masses != -np.inf)
    return Atoms(
        True,
        losses[kept],
        log_masses[kept],
        np.bincount(owners[kept], minlength=len(composition.runs)),
        composition.runs,
        composition.variance[1],
        _log_chance_of_any(log_masses[escapes], owners[escapes], composition.runs, +1),
        -math.inf,
    )


def dominated(composition: Composition, cut: float) -> Atoms:
    """Merge each cell into one outcome, which is post-processing. Cells past `cut` escape."""
    cells, owners, runs = composition.cells, composition.owners, composition.runs
    losses = np.maximum(cells.merged[0], cells.low[0])
    escapes = cells.low[0] >= cut
    kept = ~escapes & np.isfinite(losses) & (cells.log_p[0] > -np.inf)
    return Atoms(
        False,
        losses[kept],
        cells.log_p[0, kept],
        np.bincount(owners[kept], minlength=len(runs)),
        runs,
        composition.variance[0],
        _log_chance_of_any(cells.log_p[0, escapes], owners[escapes], runs, -1),
        _log_chance_of_any(cells.log_q[1, escapes], owners[escapes], runs, +1),
    )


def _log_chance_of_any(log_masses: Floats, owners: Integers, runs: Floats, side: int) -> float:
    """Bound the log chance that some run lands on one of these masses, from `side`."""
    top = float(log_masses.max(initial=-np.inf))
    if top == -math.inf:
        return top
    error = side * (SLACK * (2 + abs(top)) + 2 * UNIT * (len(log_masses) + len(runs)))
    chances = np.bincount(owners, np.exp(log_masses - top), len(runs))
    if top < -200:  # Two escapes together are too rare to show in a float.
        return top + math.log(runs @ chances) + 2 * error
    chances = np.minimum(chances * math.exp(top + error), 1)
    return min(float(np.log(-np.expm1(runs @ np.log1p(-chances)))) + error, 0.0)
