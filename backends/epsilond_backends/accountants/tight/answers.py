"""Answers a question by the cheapest method that settles it."""

import math
from collections import Counter
from fractions import Fraction
from functools import partial
from typing import assert_never

import numpy as np

from epsilond_backends.accountants.interface import Bound, Question
from epsilond_backends.accountants.tight import gaussian, pairs, steps
from epsilond_backends.accountants.tight.goals import Descent, EpsilonGoal, Goal
from epsilond_backends.accountants.tight.refinement import Refinement
from epsilond_backends.accountants.tight.rounding import SLACK, enclosing
from epsilond_backends.accountants.tight.steps import Step


def answer(question: Question, goal: Goal) -> Bound:
    runs = steps.flatten(question.event, question.adjacency)
    # Infinite losses and empty cells are ordinary values here.
    with np.errstate(all="ignore"):
        least, most, leak = _basic_composition(runs)
        upper = goal.from_guarantee(most, leak)
        if upper == 0:
            return Bound(upper=0.0, lower=0.0)
        if isinstance(goal, EpsilonGoal) and goal.delta == 0:
            return Bound(upper=upper, lower=math.inf if leak else least)
        more, less = _tamed(runs, upward=True), _tamed(runs, upward=False)
        lower, upper = _bracket(more, goal, upper)
        if less != more:
            lower = _bracket(less, goal, upper)[0] if less and upper else 0.0
    return Bound(upper=float(upper), lower=float(lower))


def _tamed(runs: Counter[Step], *, upward: bool) -> Counter[Step]:
    result: Counter[Step] = Counter()
    for step, count in runs.items():
        if tame := steps.tamed(step, upward=upward):
            result[tame] += count
    return result


def _bracket(runs: Counter[Step], goal: Goal, upper: float) -> tuple[float, float]:
    """Bound the answer from below, and improve on `upper`."""
    shifts = [
        step.plain_shift * math.sqrt(count)
        for step, count in runs.items()
        if step.plain_shift is not None
    ]
    shift = math.hypot(*shifts)
    low = shift * (1 - SLACK) if shift > 1e-150 else 0.0
    high = max(shift * (1 + SLACK), 1e-150) if shifts else 0.0
    descent = Descent([high * (high / 2 + 40) * (1 + 1e-9)], 16 * high)
    # The other steps can only add to what the plain Gaussians reveal.
    lower = goal.read(partial(gaussian.log_delta, low, side=-1), -1, descent) if low else 0.0
    others = {pairs.pair_of(s): count for s, count in runs.items() if s.plain_shift is None}
    if others:
        return Refinement(others, (low * low, high * high), goal, lower).bracket(upper)
    return lower, min(upper, goal.read(partial(gaussian.log_delta, high, side=1), 1, descent))


def _basic_composition(runs: Counter[Step]) -> tuple[float, float, Fraction]:
    """Bound the sum of the steps' epsilons from both sides, and add up their deltas.

    The sums are exact, so a guarantee that is asked for as it was given comes back unchanged.
    """
    leak = sum(
        (
            count * step.rate * step.noise.delta
            for step, count in runs.items()
            if isinstance(step.noise, steps.Guarantee)
        ),
        Fraction(0),
    )
    least = most = Fraction(0)
    for step, count in runs.items():
        match step.noise:
            case steps.Gaussians():
                return math.inf, math.inf, leak
            case steps.Laplace(epsilon):
                bounds = np.array(enclosing(epsilon))
            case steps.Response() as noise:
                bounds = np.maximum(pairs.response_epsilon(noise), 0)
            case steps.Guarantee() as noise:
                bounds = np.full(2, noise.epsilon)
            case _:
                assert_never(step.noise)
        if step.rate < 1 and bounds[1]:
            sampled = pairs.sampled_loss(bounds[:, None], max(step.rate, steps.MIN_RATE))[:, 0]
            bounds = np.maximum(sampled, 0) * [step.rate >= steps.MIN_RATE, 1]
        if bounds[1] == math.inf:
            return float(bounds[0]), math.inf, leak
        least += count * Fraction(bounds[0])
        most += count * Fraction(bounds[1])
    return enclosing(least)[0], enclosing(most)[1], leak
