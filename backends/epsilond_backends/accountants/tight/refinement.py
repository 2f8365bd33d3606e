"""Chooses cells and contours, finer each round, until the two bounds meet.

Nothing here has to be right for the bounds to hold. It decides only how close they come.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from epsilond_backends.accountants.tight import chernoff, inversion
from epsilond_backends.accountants.tight.atoms import Atoms, dominated, dominating
from epsilond_backends.accountants.tight.chernoff import Moments
from epsilond_backends.accountants.tight.composition import Composition
from epsilond_backends.accountants.tight.goals import Estimate, Goal, LogCurve
from epsilond_backends.accountants.tight.pairs import Pair
from epsilond_backends.accountants.tight.rounding import Integers

GAP = 9e-4
"""The relative width at which a bracket is done."""
_FIRST_TOLERANCE = 5e-4
_MAX_ROUNDS = 8
# Limits on one pass, which bound its time and memory.
_MAX_CELLS = 2**15
_MAX_CELL_COST = 2**20
_MAX_FREQUENCIES = 2**17
_MAX_PRODUCTS = 2**29
# No round starts after this much work, in products of an atom and a frequency.
_MAX_WORK = 2**31
_WORK_PER_CELL = 1000
_WORK_PER_STEP_AND_FREQUENCY = 100


@dataclass
class _Direction:
    """What is known of one direction of adjacency."""

    is_swapped: bool
    upper: float
    tolerance: float = _FIRST_TOLERANCE
    tilt: float | None = None
    cut: float = math.inf


class Refinement:
    def __init__(self, runs: Mapping[Pair, int], variance: tuple[float, float], goal: Goal) -> None:
        self._runs, self._variance, self._goal = runs, variance, goal
        self._lower = 0.0
        self._work = 0
        self._sketches: dict[int, Composition] = {}

    def bracket(self, upper: float) -> tuple[float, float]:
        """Bound the answer from below and above, given one `upper` bound."""
        directions = [_Direction(False, upper)]
        if not all(pair.symmetric for pair in self._runs):
            directions.append(_Direction(True, upper))
        for _ in range(_MAX_ROUNDS):
            for direction in directions:
                if not self._settles(direction):
                    self._improve(direction)
            if self._work > _MAX_WORK:
                break
        return self._lower, max(direction.upper for direction in directions)

    def _settles(self, direction: _Direction) -> bool:
        return direction.upper <= max(self._lower * (1 + GAP), 1e-300)

    def _improve(self, direction: _Direction) -> None:
        goal = self._goal
        sketch = self._sketch(direction)
        epsilon = goal.epsilon_at_most(direction.upper)
        cut = _cut(sketch, epsilon, direction.tolerance)
        atoms = dominating(sketch, cut)
        fine = sketch
        if not atoms.always_escapes:
            moments = chernoff.search(atoms, partial(goal.tilt_costs, atoms), direction.tilt)
            estimate = goal.estimate(atoms, moments)
            direction.tilt = estimate.tilt
            if estimate.epsilon > epsilon > 0:
                estimate = replace(estimate, epsilon=epsilon, scale=min(estimate.scale, epsilon))
            fine = sketch.refined(_pieces(sketch, atoms, estimate, cut, direction.tolerance))
            self._work += _WORK_PER_CELL * len(fine.cells)

        direction.upper = min(direction.upper, self._bound(dominating(fine, cut), direction))
        if self._settles(direction):
            return
        self._lower = max(self._lower, self._bound(dominated(fine, cut), direction))

        # A cut that is about to move may close the gap by itself.
        next_cut = _cut(sketch, goal.epsilon_at_most(direction.upper), direction.tolerance)
        if not next_cut < 0.8 * cut and direction.upper < math.inf:
            gap = direction.upper / max(self._lower, 1e-300) - 1
            direction.tolerance *= min(max(GAP / 2 / max(gap, GAP), 1 / 30), 1 / 3)

    def _sketch(self, direction: _Direction) -> Composition:
        log_tail = self._goal.log_delta_near(direction.upper) + math.log(direction.tolerance / 20)
        key = math.floor(log_tail)
        if key not in self._sketches:
            self._sketches = {key: Composition.sketched(self._runs, self._variance, key)}
        return self._sketches[key].swapped() if direction.is_swapped else self._sketches[key]

    def _bound(self, atoms: Atoms, direction: _Direction) -> float:
        goal, side = self._goal, 1 if atoms.is_upper else -1
        known = goal.epsilon_at_most(direction.upper)
        if atoms.always_escapes:
            return goal.read(atoms.log_escape, side, [known], known / 1000)
        moments = chernoff.search(atoms, partial(goal.tilt_costs, atoms), direction.tilt)
        estimate = goal.estimate(atoms, moments)
        cost = len(atoms.losses) + _WORK_PER_STEP_AND_FREQUENCY * len(atoms.runs)
        contour = inversion.plan(
            moments,
            atoms.variance,
            epsilon=min(max(estimate.epsilon - 4 / estimate.tilt, 0), known),
            log_error=estimate.log_delta + math.log(direction.tolerance / 50),
            resolution=direction.tolerance / 3 * min(estimate.scale, known or math.inf),
            max_count=min(_MAX_FREQUENCIES, max(_MAX_PRODUCTS // cost, 256)),
        )
        self._work += cost * contour.count
        curve = _curve(atoms, moments, inversion.Inversion(atoms, moments, contour))
        starts = [min(estimate.epsilon * (1 + 1e-9), known)]
        if not atoms.is_upper and atoms.log_escape_q > -math.inf:
            starts.append(known)
        return goal.read(curve, side, starts, 1 / estimate.tilt)


def _curve(atoms: Atoms, moments: Moments, integral: inversion.Inversion) -> LogCurve:
    def log_delta(epsilon: float) -> float:
        if epsilon == math.inf:
            return atoms.log_escape(epsilon)
        finite = integral.log_delta(epsilon)
        if atoms.is_upper:
            finite = np.fmin.reduce(moments.log_deltas(epsilon), initial=finite)
        return float(np.logaddexp(finite, atoms.log_escape(epsilon)))

    return log_delta


def _cut(sketch: Composition, epsilon: float, tolerance: float) -> float:
    """A loss past which one step almost surely takes the sum past `epsilon`, if any reaches it."""
    highs = sketch.cells.high[1]
    if not np.any((highs > epsilon) & (highs < np.inf)):
        return math.inf
    atoms = dominating(sketch, math.inf)
    if atoms.always_escapes:
        return math.inf
    # Chernoff's bound on how far the other steps can fall.
    falls = replace(atoms, losses=-atoms.losses, variance=0.0)
    tilts = np.geomspace(1, 1e4 / max(min(epsilon, 1), 1e-100), 24)
    cumulants = falls.cumulants(tilts) + atoms.variance * tilts * (tilts - 1) / 2
    fall = np.min((np.maximum(cumulants, 0) - math.log(tolerance)) / tilts)
    return epsilon * 1.001 + float(fall)


def _pieces(
    sketch: Composition, atoms: Atoms, estimate: Estimate, cut: float, tolerance: float
) -> Integers:
    """How finely to cut each cell, for the fewest cells in all.

    A cell of width h and tilted mass w parts the bounds by about (tilt + 1)·w·h²/8 each run, so
    the best number of pieces goes as the cube root of w·h².
    """
    cells, owners, tilt = sketch.cells, sketch.owners, estimate.tilt
    low, high = cells.low[1], cells.high[0]
    widths = np.where(np.isfinite(high - low) & (low < cut), np.maximum(high - low, 0), 0)
    log_runs = np.log(sketch.runs)[owners]
    middle = np.minimum(cells.merged[1], cut)
    tilted = cells.log_p[1] + tilt * middle - atoms.step_cumulants(np.array([tilt]))[0, owners]
    weights = np.exp(log_runs + np.minimum(tilted, 0))
    # One large loss can decide the answer although the tilt gives it little weight.
    alone = np.exp(np.minimum(cells.log_p[1] + log_runs - estimate.log_delta, 0))
    weights += np.where(high > estimate.epsilon / 2, alone / (10 * len(sketch.runs)), 0)

    roots = np.cbrt(np.nan_to_num(weights * widths**2, posinf=0))
    allowed = 8 * tolerance * estimate.scale / (tilt + 1)
    pieces = np.nan_to_num(roots * np.sqrt(roots.sum() / allowed), posinf=0)
    costs = np.array([pair.cost for pair in sketch.pairs])[owners]
    most = max(_MAX_CELLS, 100 * len(sketch.runs))
    pieces /= max(1, pieces.sum() / most, pieces @ costs / _MAX_CELL_COST)
    return np.maximum(np.ceil(pieces), 1).astype(np.intp)
