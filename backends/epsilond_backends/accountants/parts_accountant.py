"""What `rdp` and `pld` have in common: the cases that need neither method."""

import math
from abc import abstractmethod
from dataclasses import replace

from epsilond.errors import LimitExceeded, Unsupported
from epsilond.events import Adjacency, Event
from epsilond_backends.accountants.interface import Accountant, Bound, Question
from epsilond_backends.accountants.parts import Part, Parts, basic_composition, flatten


class PartsAccountant(Accountant):
    """An accountant that composes flat parts.

    An (epsilon, delta) guarantee is at worst a release that gives everything away with
    probability delta, and is otherwise epsilon-DP (Kairouz, Oh and Viswanath, 2015). That chance
    is set aside here, so subclasses read each `EpsilonDelta` as if its delta were zero.
    """

    @abstractmethod
    def takes(self, part: Part, adjacency: Adjacency) -> bool: ...

    @abstractmethod
    def epsilon_of_parts(self, parts: Parts, question: Question, delta: float) -> Bound: ...

    @abstractmethod
    def delta_of_parts(self, parts: Parts, question: Question, epsilon: float) -> Bound: ...

    def supports(self, event: Event, adjacency: Adjacency) -> bool:
        parts = flatten(event, adjacency)
        return parts is not None and all(self.takes(part, adjacency) for part in parts)

    def epsilon(self, question: Question, delta: float) -> Bound:
        parts = self._parts(question)
        pure, set_aside = basic_composition(parts)
        if delta == 1:
            return Bound(upper=0.0)
        if delta < set_aside:
            return Bound(upper=math.inf)
        if delta == set_aside or pure == 0:
            return Bound(upper=pure)
        left = (delta - set_aside) / (1 - set_aside) * (1 - 2**-50)
        try:
            bound = self.epsilon_of_parts(parts, question, left)
        except LimitExceeded:
            if math.isinf(pure):
                raise
            return Bound(upper=pure)
        return bound if bound.upper < pure else Bound(upper=pure)

    def delta(self, question: Question, epsilon: float) -> Bound:
        parts = self._parts(question)
        pure, set_aside = basic_composition(parts)
        if epsilon >= pure or set_aside == 1:
            return Bound(upper=set_aside)
        bound = self.delta_of_parts(parts, question, epsilon)
        total = (set_aside + (1 - set_aside) * bound.upper) * (1 + 2**-50)
        # A delta that underflows is still not zero.
        return replace(bound, upper=min(math.nextafter(total, 1), 1.0), lower=None)

    def _parts(self, question: Question) -> Parts:
        parts = flatten(question.event, question.adjacency)
        if parts is None or not all(self.takes(part, question.adjacency) for part in parts):
            raise Unsupported("this accountant cannot price it", field="event")
        return parts
