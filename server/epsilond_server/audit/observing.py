"""Collects releases on two neighbouring inputs, and reduces each to a few statistics."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from epsilond.errors import InvalidArgument, LimitExceeded
from epsilond.values.arrays import FloatArray, Vector
from epsilond.values.checks import INT64_MAX
from epsilond.values.mechanisms import Mechanism

AddNoise: TypeAlias = Callable[[Vector], Vector]
Statistics: TypeAlias = dict[str, FloatArray]

MOST_VALUES = 100_000_000
_VALUES_PER_CALL = 500_000
_NO_BIT = 1024.0

SUM = "sum"
"""The best statistic against Gaussian noise."""
CLIPPED_SUM = "sum of values clipped to the two inputs"
"""The best statistic against Laplace noise."""
LOWEST_BIT = "exponent of the lowest set bit"
"""Shows noise whose rounding depends on the input."""


@dataclass(frozen=True)
class Person:
    """Someone who adds `amount` to each of `positions` totals: all that the mechanism allows."""

    positions: int
    amount: float

    @classmethod
    def allowed_by(cls, mechanism: Mechanism, *, integer: bool) -> "Person":
        positions, length = mechanism.l0_sensitivity, mechanism.l2_sensitivity or math.inf
        if integer and length * length < positions:
            positions = max(math.floor(length * length), 1)
        amount = min(mechanism.linf_sensitivity or math.inf, length / math.sqrt(positions))
        if integer and amount < 1:
            raise InvalidArgument("must be at least 1 for integers", field="linf_sensitivity")
        return cls(positions, min(math.floor(amount), INT64_MAX) if integer else amount)


@dataclass(frozen=True)
class Observations:
    """Each statistic's value in each trial, without the person and with them."""

    absent: Statistics
    present: Statistics


def observe(add_noise: AddNoise, person: Person, *, integer: bool, trials: int) -> Observations:
    """Positions get independent noise, so one long vector stands for many releases."""
    if person.positions > _VALUES_PER_CALL or trials * person.positions > MOST_VALUES:
        message = f"l0 may be at most {_VALUES_PER_CALL:,}, and trials times l0 {MOST_VALUES:,}"
        raise LimitExceeded(message, field="trials")
    per_call = _VALUES_PER_CALL // person.positions

    def release(total: float) -> Statistics:
        parts = []
        for start in range(0, trials, per_call):
            size = min(per_call, trials - start) * person.positions
            noised = add_noise(np.full(size, total, np.int64 if integer else np.float64))
            parts.append(_statistics(noised.reshape(-1, person.positions), person.amount))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    return Observations(absent=release(0), present=release(person.amount))


def _statistics(releases: Vector, amount: float) -> Statistics:
    values = releases.astype(np.float64)
    fractions, exponents = np.frexp(values)
    digits = np.ldexp(fractions, 53).astype(np.int64)
    lowest_bits = np.where(digits, np.frexp(digits & -digits)[1] + exponents - 54, _NO_BIT)
    return {
        SUM: values.sum(axis=1),
        CLIPPED_SUM: np.clip(values, 0, amount).sum(axis=1),
        LOWEST_BIT: lowest_bits.min(axis=1),
    }
