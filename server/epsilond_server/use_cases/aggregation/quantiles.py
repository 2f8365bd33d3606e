"""A quantile by the exponential mechanism (Smith, 2011), over a grid that the bounds fix."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from epsilond.values.aggregation import Bounds
from epsilond.values.arrays import FloatArray, IntArray
from epsilond_backends.sampling import choice, uniform

POINT_BITS = 17


@dataclass(frozen=True)
class Points:
    """The multiples of a power of two that span the bounds: 2^16 to about 2^17 of them."""

    bounds: Bounds

    @property
    def step(self) -> float:
        lower, upper = self.bounds.lower, self.bounds.upper
        step = math.ldexp(1.0, math.frexp(upper - lower)[1] - POINT_BITS)
        return max(step, math.ulp(max(-lower, upper)))

    def __len__(self) -> int:
        return round(self.bounds.upper / self.step) - self._first + 1

    def nearest(self, values: FloatArray) -> IntArray:
        clamped = np.clip(values, self.bounds.lower, self.bounds.upper)
        return np.rint(clamped / self.step).astype(np.int64) - self._first

    def values(self, points: IntArray) -> FloatArray:
        return np.clip((points + self._first) * self.step, self.bounds.lower, self.bounds.upper)

    @property
    def _first(self) -> int:
        return round(self.bounds.lower / self.step)


@dataclass(frozen=True)
class Runs:
    """All the points, in runs that have the same numbers of one group's rows on either side."""

    starts: IntArray
    sizes: IntArray
    below: IntArray
    above: IntArray

    @classmethod
    def around(cls, taken: IntArray, rows: IntArray, points: int) -> "Runs":
        """`rows[i]` rows are at the point `taken[i]`. Gaps and taken points alternate."""
        edges = np.concatenate(([0], np.column_stack((taken, taken + 1)).ravel(), [points]))
        passed = np.repeat(np.concatenate(([0], np.cumsum(rows))), 2)
        return cls(edges[:-1], np.diff(edges), passed[:-1], passed[-1] - passed[1:])


@dataclass(frozen=True)
class Quantile:
    """It is `epsilon`-DP over all the groups, and epsilon²/8-zCDP (Cesar and Rogers, 2021)."""

    share: Fraction
    epsilon: Fraction
    most_rows: int
    """That one person has in the whole table."""

    @property
    def sensitivity(self) -> int:
        """How far one row can move a penalty."""
        return max(self.share.numerator, self.share.denominator - self.share.numerator)

    def penalties(self, runs: Runs) -> IntArray:
        """By how many rows each run's rank misses, times the share's denominator."""
        rows = runs.below[-1]
        rank = self.share.numerator * rows
        too_high = self.share.denominator * runs.below - rank
        too_low = rank - self.share.denominator * (rows - runs.above)
        penalties: IntArray = np.maximum(np.maximum(too_high, too_low), 0)
        return penalties

    def draw(self, runs: Runs) -> int:
        run = choice.choose(self.penalties(runs), self._rate, runs.sizes)
        return int(runs.starts[run]) + uniform.one_below(int(runs.sizes[run]))

    def rank_margin(self, points: int, alpha: float) -> float:
        """Some point has no penalty, so the others past this many rows weigh under alpha."""
        return math.log(points / alpha) / float(self._rate * self.share.denominator)

    @property
    def _rate(self) -> Fraction:
        return self.epsilon / (2 * self.sensitivity * self.most_rows)
