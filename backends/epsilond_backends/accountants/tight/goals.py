"""The two questions, epsilon for a delta and delta for an epsilon, behind one interface."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from scipy import optimize

from epsilond_backends.accountants.tight import chernoff
from epsilond_backends.accountants.tight.atoms import Atoms
from epsilond_backends.accountants.tight.chernoff import Moments
from epsilond_backends.accountants.tight.rounding import SLACK, Floats, enclosing

LogCurve = Callable[[float], float]
"""Bounds log delta at an epsilon, always from the same side."""

_LOG_SMALLEST = math.log(math.ulp(0.0))


@dataclass(frozen=True)
class Estimate:
    """Roughly where the answer lies on the curve. It steers the work and proves nothing."""

    epsilon: float
    log_delta: float
    tilt: float
    scale: float
    """The move along epsilon that would change the answer by about its own size."""


class Goal(ABC):
    worst: float
    """The answer that holds for any event."""

    @abstractmethod
    def from_guarantee(self, epsilon: float, delta: Fraction) -> float:
        """An upper bound for an event that is (epsilon, delta)-DP."""

    @abstractmethod
    def log_delta_near(self, upper: float) -> float:
        """The scale of the log delta at stake, given an upper bound on the answer."""

    @abstractmethod
    def epsilon_at_most(self, upper: float) -> float:
        """The largest epsilon at stake, given an upper bound on the answer."""

    @abstractmethod
    def tilt_costs(self, atoms: Atoms, tilts: Floats, cumulants: Floats) -> Floats:
        """Rank tilts by how well they suit the question."""

    @abstractmethod
    def estimate(self, atoms: Atoms, moments: Moments) -> Estimate: ...

    @abstractmethod
    def read(self, curve: LogCurve, side: int, starts: Iterable[float], stride: float) -> float:
        """Bound the answer from `side`. A search goes down from `starts`, at first by `stride`."""


class EpsilonGoal(Goal):
    worst = math.inf

    def __init__(self, delta: float) -> None:
        self.delta = delta
        self._log_delta = math.log(delta) if delta else -math.inf

    def from_guarantee(self, epsilon: float, delta: Fraction) -> float:
        if self.delta == 1:
            return 0.0
        return epsilon if delta <= self.delta else math.inf

    def log_delta_near(self, upper: float) -> float:
        return self._log_delta

    def epsilon_at_most(self, upper: float) -> float:
        return upper

    def tilt_costs(self, atoms: Atoms, tilts: Floats, cumulants: Floats) -> Floats:
        left = -math.expm1(min(atoms.log_escape(math.inf) - self._log_delta, -1e-12))
        log_budget = self._log_delta + math.log(left)
        return (chernoff.log_deltas(tilts, cumulants, 0.0) - log_budget) / tilts

    def estimate(self, atoms: Atoms, moments: Moments) -> Estimate:
        cost = self.tilt_costs(atoms, moments.tilts, moments.cumulants)[moments.best]
        epsilon = max(float(cost), 0.0)
        scale = max(epsilon - 1.5 / moments.tilt, epsilon / 4, 0.01 / moments.tilt)
        return Estimate(epsilon, self._log_delta, moments.tilt, scale)

    def read(self, curve: LogCurve, side: int, starts: Iterable[float], stride: float) -> float:
        target = self._log_delta - side * SLACK * (1 - self._log_delta)
        seen: dict[float, float] = {}

        def excess(epsilon: float) -> float:
            if epsilon not in seen:
                value = curve(epsilon) - target
                seen[epsilon] = side * 50.0 if math.isnan(value) else min(max(value, -50), 50)
            return seen[epsilon]

        if side < 0 and excess(math.inf) > 0:
            return math.inf
        probes = {0.0}
        for start in filter(math.isfinite, starts):
            first = max(stride, start * 1e-12)
            probes.update(max(start + first * (1 - 1.5**k), 0.0) for k in range(70))
        above = None
        for probe in sorted(probes, reverse=True):
            if excess(probe) <= 0:
                above = probe
            elif above is not None:
                # Only the points that it visits count, so it need not converge.
                optimize.brentq(excess, probe, above, xtol=1e-300, rtol=1e-9, disp=False)
                break
            elif side < 0:
                break
        if side > 0:
            return min((at for at, value in seen.items() if value <= 0), default=math.inf)
        return max((at for at, value in seen.items() if value > 0), default=0.0)


class DeltaGoal(Goal):
    worst = 1.0

    def __init__(self, epsilon: float) -> None:
        self.epsilon = epsilon

    def from_guarantee(self, epsilon: float, delta: Fraction) -> float:
        return min(enclosing(delta)[1], 1.0) if epsilon <= self.epsilon else 1.0

    def log_delta_near(self, upper: float) -> float:
        return math.log(upper) - 5

    def epsilon_at_most(self, upper: float) -> float:
        return self.epsilon

    def tilt_costs(self, atoms: Atoms, tilts: Floats, cumulants: Floats) -> Floats:
        # The integrand's saddle point. Chernoff's best tilt would fall to 0 as delta nears 1.
        costs: Floats = cumulants - tilts * self.epsilon - np.log(tilts) - np.log1p(tilts)
        return costs

    def estimate(self, atoms: Atoms, moments: Moments) -> Estimate:
        finite = float(moments.log_deltas(self.epsilon).min()) - 2
        log_delta = max(min(max(atoms.log_escape(self.epsilon), finite), 0.0), _LOG_SMALLEST)
        return Estimate(self.epsilon, log_delta, moments.tilt, 1 / moments.tilt)

    def read(self, curve: LogCurve, side: int, starts: Iterable[float], stride: float) -> float:
        log_delta = curve(self.epsilon)
        if math.isnan(log_delta):
            return float(side > 0)
        if log_delta == -math.inf:
            return 0.0
        delta = math.exp(min(log_delta * (1 - side * SLACK) + side * SLACK, 0))
        return min(max(math.nextafter(delta, side * math.inf), 0.0), 1.0)
