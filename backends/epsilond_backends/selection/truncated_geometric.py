"""The optimal rule for one key a person (Desfontaines, Voss, Gipson and Mandayam, 2022).

docs/selection.md gives the argument.
"""

import functools
import math
from fractions import Fraction

import numpy as np

from epsilond.values.arrays import IntArray
from epsilond.values.selection import KeySelection, KeyStrategy
from epsilond_backends import precise
from epsilond_backends.precise import Real
from epsilond_backends.sampling import uniform
from epsilond_backends.selection.interface import KeyRule, Mask

# More would change no probability by as much as the least double.
_MOST_EPSILON = Fraction(1024)
_PREFIX_BITS = 63


class TruncatedGeometric(KeyRule):
    """p(0) = 0, and each p(n + 1) is the most that (epsilon/l0, delta/l0) allows after p(n)."""

    strategy = KeyStrategy.TRUNCATED_GEOMETRIC

    def __init__(self, selection: KeySelection) -> None:
        super().__init__(selection)
        assert selection.epsilon is not None
        mp, l0 = precise.context(), selection.l0_sensitivity
        # The margins absorb the round-off of each probability, whichever way it falls.
        epsilon = min(precise.allowance(selection.epsilon) / l0, _MOST_EPSILON)
        self._epsilon = precise.fraction(precise.deflate(precise.real(epsilon)))
        delta = precise.deflate(precise.real(precise.allowance(selection.delta) / l0))
        self._unit = precise.fraction(delta / mp.expm1(precise.real(self._epsilon)))
        growth = mp.log1p(mp.tanh(precise.real(self._epsilon / 2)) * (1 - delta) / delta)
        self._crossover = 1 + int(growth / precise.real(self._epsilon))
        self._dropped_at_crossover = 1 - self.exact_probability(self._crossover)

    def exact_probability(self, count: int) -> Fraction:
        """The probability that is drawn, with no minimum count."""
        mp, unit = precise.context(), precise.real(self._unit)
        if count <= self._crossover:
            return precise.fraction(unit * mp.expm1(precise.real(count * self._epsilon)))
        # Past the crossover it is the chance of being dropped that must keep its digits.
        decay = -precise.real((count - self._crossover) * self._epsilon)
        dropped = precise.real(self._dropped_at_crossover) * mp.exp(decay) + unit * mp.expm1(decay)
        return 1 - precise.fraction(dropped) if dropped > 0 else Fraction(1)

    def _chance(self, count: int) -> Real:
        return precise.real(self.exact_probability(count))

    def _draw(self, counts: IntArray) -> Mask:
        """Whether U < p(count). The p of a few counts bracket the rest, and settle most draws."""
        if not counts.size:
            return np.zeros(0, bool)
        probability = functools.cache(self.exact_probability)
        ordered = np.sort(counts)
        knots = np.unique(np.append(ordered[:: math.isqrt(counts.size)], ordered[-1]))
        scaled = (math.floor(probability(knot) * 2**_PREFIX_BITS) for knot in knots.tolist())
        levels = np.fromiter(scaled, np.uint64)
        above = knots.searchsorted(counts)
        below = above - (knots[above] > counts)
        prefixes = uniform.words(np.uint64, counts.size) >> np.uint64(64 - _PREFIX_BITS)
        kept: Mask = prefixes < levels[below]
        for index in (~kept & (prefixes <= levels[above])).nonzero()[0].tolist():
            bound = probability(int(counts[index]))
            kept[index] = uniform.is_below(int(prefixes[index]), _PREFIX_BITS, bound)
        return kept
