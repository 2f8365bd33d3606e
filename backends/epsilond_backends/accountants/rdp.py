"""Rényi differential privacy (Mironov, 2017), over dp-accounting."""

from __future__ import annotations

from typing import TYPE_CHECKING

from epsilond import events
from epsilond.events import Adjacency
from epsilond_backends.accountants.interface import Bound, Question
from epsilond_backends.accountants.parts import Part, Parts
from epsilond_backends.accountants.parts_accountant import PartsAccountant

if TYPE_CHECKING:
    from epsilond_backends.accountants.renyi_curve import RenyiCurve

_NOISES = (
    events.Gaussian
    | events.Laplace
    | events.DiscreteLaplace
    | events.Zcdp
    | events.RandomizedResponse
    | events.EpsilonDelta
)


class RdpAccountant(PartsAccountant):
    """Rényi accounting, as in TensorFlow Privacy and Opacus. It takes zCDP, but is not tight."""

    def takes(self, part: Part, adjacency: Adjacency) -> bool:
        is_poisson = part.rate < 1 and not part.fixed_size
        if is_poisson and adjacency != Adjacency.ADD_OR_REMOVE_ONE:
            return False
        return isinstance(part.noise, _NOISES)

    def epsilon_of_parts(self, parts: Parts, question: Question, delta: float) -> Bound:
        return _curve(parts, question).epsilon(delta)

    def delta_of_parts(self, parts: Parts, question: Question, epsilon: float) -> Bound:
        return _curve(parts, question).delta(epsilon)


def _curve(parts: Parts, question: Question) -> RenyiCurve:
    from epsilond_backends.accountants.renyi_curve import RenyiCurve

    return RenyiCurve(parts, tuple(map(float, question.orders)))
