"""Decides which losses are worth tracking, and how finely. Any choice here is sound."""

import math
from dataclasses import replace

import numpy as np

from epsilond_backends.accountants.tight.atoms import Atoms, dominating
from epsilond_backends.accountants.tight.composition import Composition
from epsilond_backends.accountants.tight.goals import Estimate
from epsilond_backends.accountants.tight.rounding import Integers

_MAX_CELLS = 2**15
_MAX_CELL_COST = 2**20


def escape_level(sketch: Composition, epsilon: float, tolerance: float) -> float:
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


def pieces(
    sketch: Composition, atoms: Atoms, estimate: Estimate, cut: float, tolerance: float
) -> Integers:
    """How finely to cut each cell, for the fewest cells in all.

    A cell of width h and tilted mass w parts the bounds by about (tilt + 1)·w·h²/8 each run, so
    the best number of pieces goes as the cube root of w·h². It never parts them by more than w·h,
    which asks for fewer pieces where losses are huge.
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

    allowed = tolerance * estimate.scale
    roots = np.cbrt(np.fmax(weights * widths**2, 0))
    narrow = roots * np.sqrt(roots.sum() * (tilt + 1) / (8 * allowed))
    roots = np.sqrt(np.fmax(weights * widths, 0))
    wide = roots * roots.sum() / (allowed / 2)
    counts = np.fmin(np.fmax(wide if wide.sum() < narrow.sum() else narrow, 0), 1e100)
    costs = np.array([pair.cost for pair in sketch.pairs])[owners]
    most = max(_MAX_CELLS, 100 * len(sketch.runs))
    counts /= max(1, counts.sum() / most, counts @ costs / _MAX_CELL_COST)
    whole: Integers = np.maximum(np.ceil(counts), 1).astype(np.intp)
    return whole
