"""What every rule for keeping keys has in common."""

from abc import ABC, abstractmethod
from fractions import Fraction
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from epsilond.values.arrays import IntArray
from epsilond.values.selection import KeySelection, KeyStrategy
from epsilond_backends import precise, search
from epsilond_backends.precise import Real

Mask = NDArray[np.bool_]


class KeyRule(ABC):
    """Keeps each key independently, with a probability that rises with its count of people.

    A minimum count shifts the rule, so that a key just short of it is treated as an absent one.
    """

    strategy: ClassVar[KeyStrategy]

    def __init__(self, selection: KeySelection) -> None:
        self._ignored = selection.min_count - 1

    def keep(self, counts: IntArray) -> Mask:
        """Which keys to publish, given how many distinct people each has."""
        kept = counts > self._ignored
        kept[kept] = self._draw(counts[kept] - self._ignored)
        return kept

    def keep_probability(self, count: int) -> float:
        return float(self._chance(count - self._ignored)) if count > self._ignored else 0.0

    def count_for(self, probability: float) -> int:
        """The least count that is kept with at least this probability, which is in (0, 1)."""
        # The slack keeps a rule's own safety margin from adding a person at a round figure.
        wanted = precise.real(precise.allowance(probability) * (1 - Fraction(1, 2**60)))
        least = search.least(lambda count: count > 0 and self._chance(count) >= wanted, guess=1)
        return least + self._ignored

    @abstractmethod
    def _draw(self, counts: IntArray) -> Mask:
        """`keep` with no minimum, for counts of at least 1."""

    @abstractmethod
    def _chance(self, count: int) -> Real:
        """`keep_probability` with no minimum, for a count of at least 1."""
