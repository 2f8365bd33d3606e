"""An accountant that brackets the true epsilon or delta. docs/tight-accountant.md has the proof."""

from epsilond.events import Adjacency, Event
from epsilond_backends.accountants.interface import Accountant, Bound, Question
from epsilond_backends.accountants.tight import steps


class TightAccountant(Accountant):
    """Certified upper and lower bounds, refined until they are within 0.1% of each other."""

    def supports(self, event: Event, adjacency: Adjacency) -> bool:
        return steps.supports(event, adjacency)

    def epsilon(self, question: Question, delta: float) -> Bound:
        from epsilond_backends.accountants.tight import answers, goals

        return answers.answer(question, goals.EpsilonGoal(delta))

    def delta(self, question: Question, epsilon: float) -> Bound:
        from epsilond_backends.accountants.tight import answers, goals

        return answers.answer(question, goals.DeltaGoal(epsilon))
