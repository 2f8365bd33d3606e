"""The best k of scored candidates, by k rounds of the exponential mechanism, sampled exactly."""

import bisect
from fractions import Fraction

import numpy as np

from epsilond.values.arrays import Vector
from epsilond.values.selection import TopSelection
from epsilond_backends import precise
from epsilond_backends.sampling import choice, exponential, uniform


def select_top(scores: Vector, selection: TopSelection) -> list[int]:
    """The positions of k different scores, in the order drawn. There must be at least k."""
    reach = Fraction(selection.sensitivity) * (1 if selection.monotonic else 2)
    rate = precise.allowance(selection.epsilon) / (selection.k * reach)
    ranking = _Ranking(scores)
    return [ranking.take(_draw_rank(ranking, rate)) for _ in range(selection.k)]


def top_rho(selection: TopSelection) -> float:
    """A round at epsilon/k has bounded range, so an eighth of its square (Cesar, Rogers, 2021)."""
    return precise.charge_for(precise.allowance(selection.epsilon) ** 2 / (8 * selection.k))


class _Ranking:
    """The candidates that are left. Rank 0 is the best."""

    def __init__(self, scores: Vector) -> None:
        self._scores = scores
        self._order = np.argsort(scores)[::-1]
        self._taken: list[int] = []

    def __len__(self) -> int:
        return len(self._order) - len(self._taken)

    def score(self, rank: int) -> Fraction:
        return Fraction(self._scores[self._order[self._first_rank(rank)]].item())

    def take(self, rank: int) -> int:
        first_rank = self._first_rank(rank)
        bisect.insort(self._taken, first_rank)
        return int(self._order[first_rank])

    def _first_rank(self, rank: int) -> int:
        """Its rank before any were taken. Above the i-th taken, taken[i] - i are left."""
        taken = self._taken
        return rank + bisect.bisect_right(range(len(taken)), rank, key=lambda i: taken[i] - i)


def _draw_rank(ranking: _Ranking, rate: Fraction) -> int:
    """A rank, with probability proportional to exp(rate·score).

    Blocks of 1, 2, 4, ... ranks are proposed as if all in each had its first score. That is at most
    twice the true weight of the block before, so a third of the proposals or more are kept.
    """
    starts = [(1 << power) - 1 for power in range(len(ranking).bit_length())]
    sizes = np.diff([*starts, len(ranking)])
    best = ranking.score(0)
    gaps = [rate * (best - ranking.score(start)) for start in starts]
    estimates = np.array([float(min(gap, Fraction(choice.FAR))) for gap in gaps])
    while True:
        block = choice.weighted(estimates, gaps.__getitem__, sizes)
        rank = starts[block] + uniform.one_below(int(sizes[block]))
        rest = rate * (best - ranking.score(rank)) - gaps[block]
        if exponential.is_below(uniform.bits(64), 64, rest):
            return rank
