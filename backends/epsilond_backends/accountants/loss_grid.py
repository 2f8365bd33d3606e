"""Composes privacy losses with dp-accounting, on a grid that is affordable."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from dp_accounting.pld import common, pld_pmf
from scipy import optimize

from epsilond.errors import LimitExceeded
from epsilond.events import Adjacency
from epsilond_backends.accountants.loss_steps import Masses, Step, steps_of
from epsilond_backends.accountants.parts import Parts

_DEFAULT_GRID = 1e-4
_WIDEST_GRID = 10.0
_MOST_SECONDS = 5.0
_MOST_SECONDS_ON_CHOSEN_GRID = 60.0
_MOST_STEP_POINTS = 1_000_000
_MOST_POINTS = 3_000_000
_MOST_PARTS = 500
_TAIL_MASS = 1e-15
# Raising a spectrum to the power n multiplies its round-off by n, and dp-accounting bounds none of
# it. This allowance on delta is several times the error seen, but it is not a proof.
_ROUND_OFF_PER_RUN = 1e-15
_ROUND_OFF_PER_PART = 1e-14


@dataclass(frozen=True)
class LossGrid:
    """The composed loss of `parts`. It is computed at the first question, and then kept."""

    parts: Parts
    adjacency: Adjacency
    chosen_grid: float | None

    def delta(self, epsilon: float) -> float:
        worst = max(float(losses.get_delta_for_epsilon(epsilon)) for losses in self._directions)
        return max(worst, 0.0) * (1 + 1e-9) + self._round_off

    def epsilon(self, delta: float) -> float:
        if delta < 2 * self._round_off:
            raise LimitExceeded(
                f"is lost in the round-off of a loss distribution of this many steps: "
                f"use at least {2.1 * self._round_off:.1e}, or another accountant",
                field="delta",
            )
        # dp-accounting's own inverse underflows past a loss of 700, and knows of no round-off.
        if self.delta(0) <= delta:
            return 0.0
        if self.delta(math.inf) >= delta:
            return math.inf
        high = 1.0
        while self.delta(high) > delta:
            high *= 4
        root = optimize.brentq(lambda x: self.delta(x) - delta, 0, high, xtol=1e-13, rtol=1e-10)
        above = root * (1 + 3e-10) + 3e-13
        return above if self.delta(above) <= delta else high

    @cached_property
    def _round_off(self) -> float:
        return _ROUND_OFF_PER_RUN * self.parts.total() + _ROUND_OFF_PER_PART * len(self.parts)

    @cached_property
    def _directions(self) -> list[Any]:
        if len(self.parts) > _MOST_PARTS:
            raise _too_large(f"has more than {_MOST_PARTS} different steps")
        try:
            with np.errstate(all="ignore"):
                steps = [steps_of(part, self.adjacency) for part in self.parts]
                grid, gridded = self._fit(steps)
                return [
                    self._compose([pair[direction % len(pair)] for pair in gridded], grid)
                    for direction in range(max(map(len, gridded)))
                ]
        except (ArithmeticError, ValueError) as error:
            raise _too_large("has losses too extreme") from error

    def _fit(self, steps: list[list[Step]]) -> tuple[float, list[list[Masses]]]:
        """Choose a grid on which the steps are quick to build and their sum is small to hold."""
        every = [step for pair in steps for step in pair]
        seconds = sum((step.highest - step.lowest) * step.seconds_per_point for step in every)
        span = sum(max(step.highest - step.lowest for step in pair) for pair in steps)
        allowed = _MOST_SECONDS_ON_CHOSEN_GRID if self.chosen_grid else _MOST_SECONDS
        widest = max(step.highest - step.lowest for step in every)
        needed = max(seconds / allowed, widest / _MOST_STEP_POINTS, span / _MOST_POINTS)
        while True:
            if not needed <= (self.chosen_grid or _WIDEST_GRID):
                raise _too_large("has losses too wide" + (" at this grid" * bool(self.chosen_grid)))
            grid = self.chosen_grid or max(_DEFAULT_GRID, needed)
            gridded = [[_checked(step.on_grid(grid)) for step in pair] for pair in steps]
            points = sum(
                max(_composed_points(masses, count) for masses in pair)
                for pair, count in zip(gridded, self.parts.values(), strict=True)
            )
            if points <= _MOST_POINTS:
                return grid, gridded
            needed = grid * max(2, 1.1 * points / _MOST_POINTS)

    def _compose(self, steps: Sequence[Masses], grid: float) -> Any:
        pending = []
        for step, count in zip(steps, self.parts.values(), strict=True):
            # Always dense: the sparse form computes size**count, which never ends.
            losses = pld_pmf.DensePLDPmf(grid, step.first, step.masses, step.infinite, True)
            pending.append(losses if count == 1 else losses.self_compose(count, _TAIL_MASS))
        # In pairs, so that each point passes through few transforms.
        while len(pending) > 1:
            pending.append(pending.pop(0).compose(pending.pop(0), _TAIL_MASS))
        if not pending[0].get_delta_for_epsilon(-math.inf) > 1 - 1e-9 - self._round_off:
            raise ArithmeticError("mass was lost")
        return pending[0]


def _checked(step: Masses) -> Masses:
    if not abs(step.masses.sum() + step.infinite - 1) < 1e-4:
        raise ArithmeticError("the masses are no distribution")
    return step


def _composed_points(step: Masses, count: int) -> int:
    if count == 1:
        return len(step.masses)
    low, high = common.compute_self_convolve_bounds(step.masses, count, _TAIL_MASS)
    return max(int(high - low + 1), len(step.masses))


def _too_large(fault: str) -> LimitExceeded:
    return LimitExceeded(f"{fault} for a loss distribution on a fixed grid", field="event")
