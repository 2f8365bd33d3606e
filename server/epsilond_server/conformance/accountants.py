"""The contract of an accountant: never below the truth, rising with it, refusing the unknown."""

import functools
import itertools
import math
import pickle
from collections.abc import Mapping

from epsilond import events
from epsilond_backends import precise
from epsilond_backends.accountants.interface import Accountant, Bound, Question
from epsilond_server.conformance.check import Check, require
from epsilond_server.conformance.closed_forms import Known, known_events
from epsilond_server.conformance.unknowns import UNKNOWN_ADJACENCY, unknown_events


def checks(accountant: Accountant, options: Mapping[str, str]) -> list[Check]:
    supported = [case for case in known_events() if accountant.supports(case.event, case.adjacency)]

    def usable() -> None:
        require(supported, "it supports none of the events whose answers are known")
        require(isinstance(pickle.loads(pickle.dumps(accountant)), Accountant), "it cannot pickle")

    return [
        Check("usable in a worker", usable),
        *(
            Check(c.name, functools.partial(_closed_form, accountant, options, c))
            for c in supported
        ),
        Check("monotone", lambda: _monotone(accountant, options, supported)),
        Check("no noise, no privacy", lambda: _noiseless(accountant, options)),
        Check("unknown events", lambda: _unknown_events(accountant, supported)),
        Check("unknown adjacency", lambda: _unknown_adjacency(accountant)),
    ]


def _closed_form(accountant: Accountant, options: Mapping[str, str], case: Known) -> None:
    question = Question(event=case.event, adjacency=case.adjacency, options=options)

    def truth(epsilon: float) -> precise.Real:
        return case.curve(precise.real(epsilon)) if math.isfinite(epsilon) else 0

    for delta in (0.1, 1e-5, 1e-10):
        bound = accountant.epsilon(question, delta)
        is_sound = bound.upper >= 0 and truth(bound.upper) <= delta
        require(is_sound, f"epsilon {bound.upper} at delta {delta} is below the truth")
        if case.is_exact and bound.lower:
            is_sound = truth(bound.lower) >= delta
            require(is_sound, f"the lower bound {bound.lower} at delta {delta} is above the truth")
    for epsilon in (0.0, 1.0, 4.0):
        bound = accountant.delta(question, epsilon)
        require(
            bound.upper >= truth(epsilon), f"delta {bound.upper} at {epsilon} is below the truth"
        )
        if case.is_exact and bound.lower:
            is_sound = bound.lower <= truth(epsilon)
            require(is_sound, f"the lower bound {bound.lower} at {epsilon} is above the truth")


def _monotone(accountant: Accountant, options: Mapping[str, str], supported: list[Known]) -> None:
    """Each series rises steeply, so that no honest rounding can put it out of order."""
    series: dict[str, list[tuple[Question, float]]] = {}
    for case in supported[:1]:
        ask = functools.partial(Question, adjacency=case.adjacency, options=options)
        series["delta falls"] = [(ask(event=case.event), delta) for delta in (0.1, 1e-4, 1e-8)]
        repeats = [events.Repeated(case.event, count) for count in (1, 3, 9)]
        series["repeats rise"] = [(ask(event=event), 1e-5) for event in repeats]
    for change, runs in {
        "noise falls": [(4, 0.01, 100), (2, 0.01, 100), (1, 0.01, 100)],
        "the sampling rate rises": [(2, 0.003, 100), (2, 0.01, 100), (2, 0.03, 100)],
        "steps rise": [(2, 0.01, 10), (2, 0.01, 100), (2, 0.01, 1000)],
    }.items():
        trained = [
            events.dp_sgd(noise_multiplier=noise, sampling_probability=rate, steps=steps)
            for noise, rate, steps in runs
        ]
        series[change] = [(Question(event=event, options=options), 1e-5) for event in trained]
    for change, questions in series.items():
        if all(accountant.supports(asked.event, asked.adjacency) for asked, _ in questions):
            bounds = [accountant.epsilon(asked, delta) for asked, delta in questions]
            is_rising = all(itertools.starmap(_in_order, itertools.pairwise(bounds)))
            require(is_rising, f"epsilon falls as {change}: {[bound.upper for bound in bounds]}")


def _in_order(smaller: Bound, larger: Bound) -> bool:
    return (smaller.upper if smaller.lower is None else smaller.lower) <= larger.upper


def _noiseless(accountant: Accountant, options: Mapping[str, str]) -> None:
    for event in (events.Gaussian(0), events.Laplace(0), events.Gaussian(1e-160)):
        question = Question(event=event, options=options)
        if accountant.supports(event, question.adjacency):
            epsilon = accountant.epsilon(question, 1e-5).upper
            require(epsilon == math.inf, f"{event} has epsilon {epsilon}, and not infinity")


def _unknown_events(accountant: Accountant, supported: list[Known]) -> None:
    for case in supported:
        for what, event in unknown_events(case.event):
            complaint = f"it supports {what}; list the kinds that it knows, and refuse the rest"
            require(not _claims(accountant, event, case.adjacency), complaint)


def _unknown_adjacency(accountant: Accountant) -> None:
    for case in known_events():
        complaint = f"it supports {case.name} under an unknown adjacency; list those that it knows"
        require(not _claims(accountant, case.event, UNKNOWN_ADJACENCY), complaint)


def _claims(accountant: Accountant, event: events.Event, adjacency: events.Adjacency) -> bool:
    try:
        return accountant.supports(event, adjacency)
    except Exception:
        return False  # The server takes that for a refusal too.
