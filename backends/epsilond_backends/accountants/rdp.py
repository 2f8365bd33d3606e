"""Rényi differential privacy (Mironov, 2017), over dp-accounting."""

from __future__ import annotations

from typing import TYPE_CHECKING

from epsilond.events import Adjacency, MixtureOfGaussians
from epsilond_backends.accountants.interface import Bound, Question
from epsilond_backends.accountants.parts import Part, Parts
from epsilond_backends.accountants.parts_accountant import PartsAccountant

if TYPE_CHECKING:
    from epsilond_backends.accountants.renyi_curve import RenyiCurve


class RdpAccountant(PartsAccountant):
    """Rényi accounting, as in TensorFlow Privacy and Opacus. It takes zCDP, but is not tight."""

    def takes(self, part: Part, adjacency: Adjacency) -> bool:
        is_poisson = part.rate < 1 and not part.fixed_size
        if is_poisson and adjacency is Adjacency.REPLACE_ONE:
            return False
        return not isinstance(part.noise, MixtureOfGaussians)

    def epsilon_of_parts(self, parts: Parts, question: Question, delta: float) -> Bound:
        return _curve(parts, question).epsilon(delta)

    def delta_of_parts(self, parts: Parts, question: Question, epsilon: float) -> Bound:
        return _curve(parts, question).delta(epsilon)


def _curve(parts: Parts, question: Question) -> RenyiCurve:
    from epsilond_backends.accountants.renyi_curve import RenyiCurve

    return RenyiCurve(parts, tuple(map(float, question.orders)))
