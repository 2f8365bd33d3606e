"""An event tree as a flat count of independent parts, which is what `rdp` and `pld` compose.

Every rewriting here is exact, or gives a part that reveals at least as much as the original.
"""

import math
import sys
from collections import Counter
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import TypeAlias

from epsilond import events
from epsilond.events import Adjacency
from epsilond_backends.accountants import open_samples

Noise: TypeAlias = (
    events.Gaussian
    | events.Laplace
    | events.DiscreteLaplace
    | events.MixtureOfGaussians
    | events.Zcdp
    | events.RandomizedResponse
    | events.EpsilonDelta
)

# Squares of these still fit in a double. Less noise counts as none, and more as this much.
_LEAST_NOISE, _MOST_NOISE = 1e-100, 1e100
_LEAST_RATE = 1e-100
_MOST_DISCRETE_SENSITIVITY = 2**16
_ROUND_UP = 1 + 2**-48
_NO_PRIVACY = events.EpsilonDelta(epsilon=0, delta=1)


@dataclass(frozen=True)
class Part:
    """One noise, scaled to the distance between neighbours, on a sample taken at `rate`."""

    noise: Noise
    rate: float = 1.0
    fixed_size: bool = False
    """Whether the sample is drawn without replacement. Otherwise it is a Poisson sample."""


Parts: TypeAlias = Counter[Part]


class _NoFlatForm(Exception):
    pass


def flatten(event: events.Event, adjacency: Adjacency) -> Parts | None:
    """How many times each part runs, or None for a tree that cannot be written this way."""
    if adjacency not in (Adjacency.ADD_OR_REMOVE_ONE, Adjacency.REPLACE_ONE):
        return None
    try:
        return _merge_gaussians(_flatten(event, Adjacency(adjacency)))
    except _NoFlatForm:
        return None


def pure_epsilon(part: Part) -> float:
    """The largest privacy loss of one run, apart from the delta of an `EpsilonDelta`."""
    match part.noise:
        case events.Laplace(noise_multiplier=scale):
            epsilon = _round_up(1 / Fraction(scale))
        case events.DiscreteLaplace(noise_parameter=decay, sensitivity=sensitivity):
            epsilon = _round_up(Fraction(decay) * sensitivity)
        case events.RandomizedResponse(noise_parameter=chance, num_buckets=buckets):
            epsilon = math.log1p(buckets * (1 - chance) / chance) * _ROUND_UP
        case events.EpsilonDelta():
            epsilon = part.noise.epsilon
        case _:
            return math.inf
    return _amplify(epsilon, part.rate)


def basic_composition(parts: Parts) -> tuple[float, float]:
    """The sum of the parts' pure epsilons, and the chance that some part's delta strikes."""
    epsilons = [(pure_epsilon(part), count) for part, count in parts.items()]
    deltas = [
        (part.noise.delta, count)
        for part, count in parts.items()
        if isinstance(part.noise, events.EpsilonDelta)
    ]
    if any(delta == 1 for delta, _ in deltas):
        return _sum_up(epsilons), 1.0
    log_never = math.fsum(count * math.log1p(-delta) for delta, count in deltas)
    return _sum_up(epsilons), min(_sum_up(deltas), -math.expm1(log_never) * _ROUND_UP, 1.0)


def _flatten(event: events.Event, adjacency: Adjacency) -> Parts:
    match event:
        case events.Composed():
            parts: Parts = Counter()
            for child in event.events:
                parts.update(_flatten(child, adjacency))
            return parts
        case events.Repeated():
            once = _flatten(event.event, adjacency)
            return +Counter({part: count * event.count for part, count in once.items()})
        case events.PoissonSampled():
            inner = _flatten(event.event, adjacency)
            # A delta alone shrinks with the rate even if the sample is known.
            if open_samples.may_be_shown(event, adjacency) and basic_composition(inner)[0] > 0:
                raise _NoFlatForm
            return _sample(inner, event.sampling_probability, adjacency, fixed_size=False)
        case events.SampledWithoutReplacement():
            inner = _flatten(event.event, adjacency)
            if adjacency is not Adjacency.REPLACE_ONE or open_samples.names_its_members(event):
                raise _NoFlatForm
            rate = _round_up(Fraction(event.sample_size, event.population_size))
            return _sample(inner, rate, adjacency, fixed_size=True)
        case _:
            noise = _scale_to_neighbours(event, adjacency)
            return Counter([Part(noise)] if noise else [])


def _scale_to_neighbours(noise: Noise, adjacency: Adjacency) -> Noise | None:
    """The noise as if neighbours lay one record apart, or None if it reveals nothing."""
    replacing = adjacency is Adjacency.REPLACE_ONE
    distance = 2 if replacing else 1
    match noise:
        case events.Gaussian() | events.Laplace():
            return _additive(type(noise), noise.noise_multiplier / distance)
        case events.DiscreteLaplace():
            steps = noise.sensitivity * distance
            if steps <= _MOST_DISCRETE_SENSITIVITY:
                return replace(noise, sensitivity=steps)
            # Continuous noise with two steps more of sensitivity dominates it.
            return _additive(events.Laplace, 1 / (noise.noise_parameter * (steps + 2) * _ROUND_UP))
        case events.MixtureOfGaussians():
            if replacing:
                raise _NoFlatForm
            # They may add up to a little under 1, and the rest must not pass for harmless.
            total = math.fsum(noise.probabilities)
            noise = replace(noise, probabilities=[chance / total for chance in noise.probabilities])
            pairs = zip(noise.sensitivities, noise.probabilities, strict=True)
            moved = math.fsum(chance for shift, chance in pairs if shift > 0)
            if moved > 0 and noise.standard_deviation == 0:
                return events.EpsilonDelta(epsilon=0, delta=min(1.0, moved * _ROUND_UP))
            return noise if moved > 0 else None
        case events.RandomizedResponse():
            if not replacing:
                raise _NoFlatForm
            if noise.noise_parameter < _LEAST_NOISE:
                return _NO_PRIVACY
            return noise if noise.noise_parameter < 1 else None
        case events.Zcdp():
            rho = noise.rho * (distance**2 if noise.additive else 1)
            if math.isinf(rho):
                return _NO_PRIVACY
            return events.Zcdp(rho) if rho > 0 else None
        case events.EpsilonDelta():
            return noise if noise.epsilon > 0 or noise.delta > 0 else None
        case _:
            raise _NoFlatForm


def _additive(kind: type[events.Gaussian | events.Laplace], multiplier: float) -> Noise:
    return _NO_PRIVACY if multiplier < _LEAST_NOISE else kind(min(multiplier, _MOST_NOISE))


def _merge_gaussians(parts: Parts) -> Parts:
    """Gaussians on the same data are one Gaussian, whose precision is the sum of theirs."""
    merged: Parts = Counter()
    precisions = []
    for part, count in parts.items():
        if isinstance(part.noise, events.Gaussian) and part.rate == 1:
            precisions.append(count * part.noise.noise_multiplier**-2)
        else:
            merged[part] = count
    if precisions:
        multiplier = (math.fsum(precisions) * _ROUND_UP) ** -0.5
        merged[Part(_additive(events.Gaussian, multiplier))] += 1
    return merged


def _sample(parts: Parts, rate: float, adjacency: Adjacency, *, fixed_size: bool) -> Parts:
    """All of `parts`, run on one and the same sample."""
    if rate == 0 or not parts:
        return Counter()
    if rate == 1:
        return parts
    parts = _merge_gaussians(parts)
    adding = adjacency is Adjacency.ADD_OR_REMOVE_ONE
    first = next(iter(parts))
    if parts.total() == 1 and (first.rate == 1 or not (fixed_size or first.fixed_size)):
        noise = first.noise
        is_laplace = isinstance(noise, events.Laplace | events.DiscreteLaplace)
        if isinstance(noise, events.Gaussian) or (is_laplace and adding):
            both = max(_round_up(Fraction(rate) * Fraction(first.rate)), _LEAST_RATE)
            return Counter([Part(noise, both, fixed_size)])
        if isinstance(noise, events.MixtureOfGaussians):
            thinned = replace(
                noise,
                sensitivities=[0, *noise.sensitivities],
                probabilities=[1 - rate, *(rate * chance for chance in noise.probabilities)],
            )
            return Counter([Part(thinned)])

    epsilon, delta = basic_composition(parts)
    # Under replace-one, a guarantee may come from a release that shows who is in a Poisson
    # sample, and then the sample hides nothing. Additive noise does not show that.
    is_additive = all(isinstance(p.noise, events.Laplace | events.DiscreteLaplace) for p in parts)
    if math.isinf(epsilon) or not (adding or fixed_size or is_additive or epsilon == 0):
        raise _NoFlatForm
    sampled = events.EpsilonDelta(
        epsilon=_amplify(epsilon, rate), delta=_round_up(Fraction(delta) * Fraction(rate))
    )
    return Counter([Part(sampled)])


def _amplify(epsilon: float, rate: float) -> float:
    """ln(1 + rate·(e^epsilon - 1)): what sampling leaves of a pure epsilon."""
    if rate == 1 or epsilon == 0 or epsilon > 700:
        return epsilon
    return math.nextafter(math.log1p(rate * math.expm1(epsilon)) * _ROUND_UP, math.inf)


def _sum_up(terms: list[tuple[float, int]]) -> float:
    if any(math.isinf(value) for value, _ in terms):
        return math.inf
    return _round_up(sum((Fraction(value) * count for value, count in terms), Fraction()))


def _round_up(exact: Fraction) -> float:
    if exact > sys.float_info.max:
        return math.inf
    nearest = float(exact)
    return nearest if nearest >= exact else math.nextafter(nearest, math.inf)
