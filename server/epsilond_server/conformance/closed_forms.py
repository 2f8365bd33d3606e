"""Events whose privacy curves are known exactly, or bounded from below."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from epsilond import events
from epsilond_backends import precise
from epsilond_backends.precise import Real

Curve: TypeAlias = Callable[[Real], Real]
"""Delta, as a function of epsilon."""


@dataclass(frozen=True)
class Known:
    name: str
    event: events.Event
    curve: Curve
    adjacency: events.Adjacency = events.Adjacency.ADD_OR_REMOVE_ONE
    is_exact: bool = True
    """If not, the truth may lie above the curve."""


def known_events() -> list[Known]:
    log, replace = precise.context().log, events.Adjacency.REPLACE_ONE
    unit, pure = events.Gaussian(1), events.EpsilonDelta(epsilon=0.25, delta=0)
    mixture = events.MixtureOfGaussians(
        standard_deviation=2, sensitivities=[0, 2], probabilities=[0.75, 0.25]
    )
    coin = events.RandomizedResponse(noise_parameter=0.5, num_buckets=2)
    step = events.DiscreteLaplace(noise_parameter=0.25, sensitivity=1)
    nested = events.Repeated(events.Repeated(events.Gaussian(8), 4), 16)
    sampled = events.PoissonSampled(unit, sampling_probability=0.25)
    return [
        Known("one Gaussian", unit, _gaussian(1)),
        Known("a repeated Gaussian", events.Repeated(events.Gaussian(5), 100), _gaussian(2)),
        Known("nested repeats", nested, _gaussian(1)),
        Known("composed Gaussians", events.Composed([events.Gaussian(2)] * 9), _gaussian(1.5)),
        Known("a Gaussian under replace-one", unit, _gaussian(2), replace),
        Known("a sampled Gaussian", sampled, _sampled_gaussian(0.25)),
        Known("a mixture of Gaussians", mixture, _sampled_gaussian(0.25)),
        Known("one Laplace", events.Laplace(0.5), _laplace(2)),
        Known("a Laplace under replace-one", events.Laplace(0.5), _laplace(4), replace),
        Known("repeated discrete Laplace", events.Repeated(step, 20), _pure(0.25, 20)),
        Known("a repeated pure guarantee", events.Repeated(pure, 20), _pure(0.25, 20)),
        Known(
            "repeated randomized response", events.Repeated(coin, 10), _pure(log(3), 10), replace
        ),
        Known(
            "repeated zCDP", events.Repeated(events.Zcdp(0.125), 4), _gaussian(1), is_exact=False
        ),
    ]


def _gaussian(shift: float) -> Curve:
    """Of two unit normals `shift` apart (Balle and Wang, 2018)."""
    mp = precise.context()
    return lambda e: mp.ncdf(shift / 2 - e / shift) - mp.exp(e) * mp.ncdf(-shift / 2 - e / shift)


def _sampled_gaussian(rate: float) -> Curve:
    mp = precise.context()
    return lambda e: rate * _gaussian(1)(mp.log1p(mp.expm1(e) / rate))


def _laplace(epsilon: float) -> Curve:
    return lambda e: max(-precise.context().expm1((e - epsilon) / 2), 0)


def _pure(epsilon: Real, count: int) -> Curve:
    """Of repeated binary randomized response, the worst case of pure DP (Kairouz et al., 2015)."""
    mp = precise.context()
    truthful = 1 / (1 + mp.exp(-epsilon))
    return lambda e: sum(
        mp.binomial(count, lies)
        * truthful ** (count - lies)
        * (1 - truthful) ** lies
        * max(-mp.expm1(e - (count - 2 * lies) * epsilon), 0)
        for lies in range(count + 1)
    )
