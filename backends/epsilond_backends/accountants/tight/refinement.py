"""Chooses cells and contours, finer each round, until the two bounds meet.

Nothing here has to be right for the bounds to hold. It decides only how close they come.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from epsilond_backends.accountants.tight import chernoff, inversion
from epsilond_backends.accountants.tight.atoms import Atoms, dominated, dominating
from epsilond_backends.accountants.tight.chernoff import Moments
from epsilond_backends.accountants.tight.composition import Composition
from epsilond_backends.accountants.tight.goals import Descent, Estimate, Goal, LogCurve
from epsilond_backends.accountants.tight.pairs import Pair
from epsilond_backends.accountants.tight.resolution import escape_level, pieces

GAP = 9e-4
"""The relative width at which a bracket is done."""
_FIRST_TOLERANCE = 5e-4
_GLANCE_TOLERANCE = 2e-2
_DEEP_TAIL = -200
_MAX_ROUNDS = 8
# Limits on one pass, which bound its time and memory.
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
    stalls: int = 0


class Refinement:
    def __init__(
        self, runs: Mapping[Pair, int], variance: tuple[float, float], goal: Goal, lower: float
    ) -> None:
        self._runs, self._variance, self._goal = runs, variance, goal
        self._lower = lower
        self._work = 0
        self._tilt: float | None = None
        self._sketches: dict[int, Composition] = {}

    def bracket(self, upper: float) -> tuple[float, float]:
        """Bound the answer from below and above, given one `upper` bound."""
        directions = [_Direction(False, upper)]
        if not all(pair.symmetric for pair in self._runs):
            directions.append(_Direction(True, upper))
        for _ in range(_MAX_ROUNDS):
            for direction in directions:
                if not self._settles(direction) and direction.stalls < 2:
                    self._improve(direction)
            if self._work > _MAX_WORK:
                break
        return self._lower, max(direction.upper for direction in directions)

    def _settles(self, direction: _Direction) -> bool:
        return direction.upper <= max(self._lower * (1 + GAP), 1e-300)

    def _improve(self, direction: _Direction) -> None:
        """Make one pass at the direction's tolerance, and choose that of the next pass."""
        goal, tolerance = self._goal, direction.tolerance
        lower, upper = self._lower, direction.upper
        if self._log_tail(direction) < _DEEP_TAIL:
            # Delta's size is not known yet, and a first look saves cells on tails beyond it.
            self._glance(direction)
        log_tail = self._log_tail(direction)
        sketch, cut = self._sketch(direction)
        fine, atoms = sketch, dominating(sketch, cut)
        if not atoms.always_escapes:
            moments = self._moments(atoms)
            if direction.is_swapped and tolerance == _FIRST_TOLERANCE:
                # Adding a record mostly reveals less than removing one, which a sketch can show.
                self._tighten(direction, atoms, moments, _GLANCE_TOLERANCE)
                if self._settles(direction):
                    return
            estimate = self._estimate(direction, atoms, moments)
            fine = sketch.refined(pieces(sketch, atoms, estimate, cut, tolerance))
            self._work += _WORK_PER_CELL * len(fine.cells)

        for stand_in in (dominating, dominated):
            self._tighten(direction, stand_in(fine, cut), None, tolerance)
            if self._settles(direction):
                return

        # A cut or a tail that is about to move may close the gap by itself.
        next_cut = escape_level(sketch, goal.epsilon_at_most(direction.upper), tolerance)
        if next_cut < 0.8 * cut or self._log_tail(direction) < log_tail - 3:
            return
        gap = direction.upper / max(self._lower, 1e-300) - 1
        direction.tolerance *= min(max(GAP / 2 / gap, 1 / 30), 1 / 3)
        if not direction.upper - self._lower < 0.9 * (upper - lower):
            direction.stalls += 1  # Round-off or a limit on the work is in the way.

    def _glance(self, direction: _Direction) -> None:
        atoms = dominating(*self._sketch(direction))
        self._tighten(direction, atoms, None, _GLANCE_TOLERANCE)

    def _log_tail(self, direction: _Direction) -> int:
        log_delta = self._goal.log_delta_near(direction.upper)
        return math.floor(log_delta + math.log(direction.tolerance / 20))

    def _sketch(self, direction: _Direction) -> tuple[Composition, float]:
        """Coarse cells, and the loss at which a step escapes."""
        log_tail = self._log_tail(direction)
        if log_tail not in self._sketches:
            self._sketches = {log_tail: Composition.sketched(self._runs, self._variance, log_tail)}
        sketch = self._sketches[log_tail]
        if direction.is_swapped:
            sketch = sketch.swapped()
        epsilon = self._goal.epsilon_at_most(direction.upper)
        return sketch, escape_level(sketch, epsilon, direction.tolerance)

    def _moments(self, atoms: Atoms) -> Moments:
        moments = chernoff.search(atoms, partial(self._goal.tilt_costs, atoms), self._tilt)
        self._tilt = moments.tilt
        return moments

    def _estimate(self, direction: _Direction, atoms: Atoms, moments: Moments) -> Estimate:
        estimate = self._goal.estimate(atoms, moments)
        known = self._goal.epsilon_at_most(direction.upper)
        if estimate.epsilon <= known:
            return estimate
        return replace(estimate, epsilon=known, scale=min(estimate.scale, known))

    def _tighten(
        self, direction: _Direction, atoms: Atoms, moments: Moments | None, tolerance: float
    ) -> None:
        """Move the bound on the atoms' side, if they give a better one."""
        known = self._goal.epsilon_at_most(direction.upper)
        curve: LogCurve = atoms.log_escape
        descent = Descent([known], known / 1000, self._lower)
        if not atoms.always_escapes:
            moments = moments or self._moments(atoms)
            estimate = self._estimate(direction, atoms, moments)
            cost = len(atoms.losses) + _WORK_PER_STEP_AND_FREQUENCY * len(atoms.runs)
            contour = inversion.plan(
                moments,
                atoms.variance,
                epsilon=max(estimate.epsilon - 4 / estimate.tilt, 0),
                log_error=estimate.log_delta + math.log(tolerance / 50),
                resolution=tolerance / 3 * estimate.scale,
                max_count=min(_MAX_FREQUENCIES, max(_MAX_PRODUCTS // cost, 256)),
            )
            self._work += cost * contour.count
            curve = inversion.Inversion(atoms, moments, contour).log_delta
            starts = [estimate.epsilon * (1 + 1e-9)]
            if atoms.log_escape_q > -math.inf:
                starts.append(known)
            descent = Descent(starts, 1 / estimate.tilt, self._lower)
        if atoms.is_upper:
            direction.upper = min(direction.upper, self._goal.read(curve, 1, descent))
        else:
            self._lower = max(self._lower, self._goal.read(curve, -1, descent))
