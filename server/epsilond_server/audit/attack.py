"""Finds the rule that best tells two inputs apart, and the epsilon that its success proves.

(epsilon, delta)-DP means that p <= exp(epsilon)·q + delta, for the chances p and q of any event
under the two inputs. So bounds on p and q give a lower bound on epsilon.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from epsilond.values.arrays import FloatArray
from epsilond_server.audit import rates
from epsilond_server.audit.observing import Observations

_TAIL = np.geomspace(1e-6, 0.1, 40)
_CUT_QUANTILES = np.concatenate([_TAIL, np.linspace(0.1, 0.9, 41), 1 - _TAIL])


@dataclass(frozen=True, kw_only=True)
class Rule:
    """Guess `present`, or its opposite, when the statistic is on one side of the cut."""

    statistic: str
    above: bool
    cut: float
    present: bool

    def __str__(self) -> str:
        guess = "present" if self.present else "absent"
        side = "least" if self.above else "most"
        return f"guess {guess} when the {self.statistic} is at {side} {self.cut:.6g}"


@dataclass(frozen=True, kw_only=True)
class Attack:
    rule: Rule
    trials: int
    right_guesses: int
    wrong_guesses: int
    epsilon_lower_bound: float


def best_attack(seen: Observations, *, delta: float, alpha: float) -> Attack:
    """The bound exceeds the true epsilon at `delta` with probability at most `alpha`.

    A quarter of the trials choose the rule and the rest score it, so that trying many rules
    cannot flatter the result.
    """
    total = len(next(iter(seen.absent.values())))
    choosing, scoring = slice(total // 4), slice(total // 4, None)
    candidates = []
    for name in seen.absent:
        pair = [np.sort(side[name][choosing]) for side in (seen.absent, seen.present)]
        cuts = np.unique(np.quantile(np.concatenate(pair), _CUT_QUANTILES, method="nearest"))
        for above, present in itertools.product((True, False), repeat=2):
            hits = [_count(values, cuts, above) for values in pair]
            scores = _epsilon(hits[present], hits[not present], total // 4, delta, alpha)
            cut = float(cuts[scores.argmax()])
            rule = Rule(statistic=name, above=above, cut=cut, present=present)
            candidates.append((scores.max(), rule))
    rule = max(candidates, key=lambda candidate: candidate[0])[1]
    pair = [np.sort(side[rule.statistic][scoring]) for side in (seen.absent, seen.present)]
    right, wrong = (
        int(_count(pair[side], rule.cut, rule.above)) for side in (rule.present, not rule.present)
    )
    return Attack(
        rule=rule,
        trials=len(pair[0]),
        right_guesses=right,
        wrong_guesses=wrong,
        epsilon_lower_bound=float(_epsilon(right, wrong, len(pair[0]), delta, alpha)),
    )


def _count(ascending: FloatArray, cuts: ArrayLike, above: bool) -> FloatArray:
    below = np.searchsorted(ascending, cuts, side="left" if above else "right")
    return np.asarray(len(ascending) - below if above else below)


def _epsilon(
    right: ArrayLike, wrong: ArrayLike, trials: int, delta: float, alpha: float
) -> FloatArray:
    p, q = rates.at_least(right, trials, alpha / 2), rates.at_most(wrong, trials, alpha / 2)
    return np.asarray(np.log(np.maximum((p - delta) / q, 1)))
