"""Flattens an event tree into its distinct steps, and how often each one runs."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import TypeAlias

from epsilond import errors, events
from epsilond.events import Adjacency, Event
from epsilond_backends.accountants import open_samples

# Counts are used as floats, which hold every integer up to this one.
_MAX_RUNS = 2**53
# Past these, floats cannot describe a step, and `tamed` swaps it for one that they can.
_MAX_LOSS = 1e30
_MAX_PLAIN_SHIFT = 1e100
_MAX_SAMPLED_SHIFT = 1e6
MIN_RATE = Fraction(1, 2**1000)


@dataclass(frozen=True)
class Gaussians:
    """Unit Gaussian noise, which a record moves by `shifts[i]` with odds `weights[i]`."""

    shifts: tuple[float, ...]
    weights: tuple[float, ...] = (1.0,)


@dataclass(frozen=True)
class Laplace:
    """Laplace noise that is `epsilon`-DP. A record moves it `span` integers, if it is discrete."""

    epsilon: Fraction
    span: int | None = None


@dataclass(frozen=True)
class Guarantee:
    """The most revealing release that is (epsilon, delta)-DP."""

    epsilon: float
    delta: Fraction


@dataclass(frozen=True)
class Response:
    """Randomized response that picks a random one of `buckets` with probability `noise`."""

    noise: float
    buckets: int


Noise: TypeAlias = Gaussians | Laplace | Guarantee | Response
_NO_NOISE = Guarantee(0.0, Fraction(1))


@dataclass(frozen=True)
class Step:
    """`noise` on a Poisson sample. If `replaced`, a record is swapped for its opposite."""

    noise: Noise
    rate: Fraction = Fraction(1)
    replaced: bool = False

    @property
    def plain_shift(self) -> float | None:
        """The shift, if this is one Gaussian with no sampling."""
        if isinstance(self.noise, Gaussians) and len(self.noise.shifts) == 1 and self.rate == 1:
            return self.noise.shifts[0]
        return None


def supports(event: Event, adjacency: Adjacency) -> bool:
    try:
        flatten(event, adjacency)
    except errors.Unsupported:
        return False
    except errors.LimitExceeded:
        pass  # The question itself will be refused, with the reason.
    return True


def flatten(event: Event, adjacency: Adjacency) -> Counter[Step]:
    """Count the steps that can reveal something. Their order does not change the guarantee."""
    if adjacency not in (Adjacency.ADD_OR_REMOVE_ONE, Adjacency.REPLACE_ONE):
        message = f"the tight accountant cannot price under {adjacency}"
        raise errors.Unsupported(message, field="adjacency")
    replacing = adjacency == Adjacency.REPLACE_ONE
    steps: Counter[Step] = Counter()
    match event:
        case events.Composed():
            for part in event.events:
                steps.update(flatten(part, adjacency))
        case events.Repeated():
            for step, runs in flatten(event.event, adjacency).items():
                if event.count:
                    steps[step] = runs * event.count
        case events.PoissonSampled():
            inner = flatten(event.event, adjacency)
            if event.sampling_probability == 1:
                return inner
            if inner and open_samples.may_be_shown(event, adjacency):
                raise errors.Unsupported("under replace-one this sample may not stay secret")
            if inner and event.sampling_probability:
                steps[_sampled(inner, Fraction(event.sampling_probability), replacing)] = 1
        case events.MixtureOfGaussians() if not replacing:
            if mixture := _mixture(event):
                steps[mixture] = 1
        case _:
            if noise := _noise(event, replacing):
                steps[Step(noise)] = 1
    if any(runs > _MAX_RUNS for runs in steps.values()):
        raise errors.LimitExceeded("a step may run at most 2^53 times", field="event")
    return steps


def tamed(step: Step, *, upward: bool) -> Step | None:
    """`step`, or if it is too extreme one that reveals more (`upward`) or less. None is nothing."""
    noise = step.noise
    if step.rate < MIN_RATE:
        return tamed(replace(step, rate=MIN_RATE), upward=True) if upward else None
    limit = _MAX_SAMPLED_SHIFT if step.plain_shift is None else _MAX_PLAIN_SHIFT
    match noise:
        case Gaussians() if max(noise.shifts) > limit:
            noise = replace(noise, shifts=tuple(min(shift, limit) for shift in noise.shifts))
        case Laplace() if noise.epsilon > _MAX_LOSS:
            noise = Laplace(Fraction(_MAX_LOSS))
        case Guarantee() if noise.epsilon > _MAX_LOSS:
            noise = replace(noise, epsilon=_MAX_LOSS)
        case _:
            return step
    if not upward:
        return replace(step, noise=noise)
    return Step(Guarantee(0.0, step.rate)) if step.replaced else Step(_NO_NOISE, step.rate)


def _noise(event: Event, replacing: bool) -> Noise | None:
    reach = 2 if replacing else 1
    match event:
        case events.Gaussian(0) | events.Laplace(0):
            return _NO_NOISE
        case events.Gaussian():
            return Gaussians((reach / event.noise_multiplier,))
        case events.Laplace():
            return Laplace(reach / Fraction(event.noise_multiplier))
        case events.DiscreteLaplace():
            span = reach * event.sensitivity
            return Laplace(Fraction(event.noise_parameter) * span, span)
        case events.EpsilonDelta():
            reveals = event.epsilon or event.delta
            return Guarantee(event.epsilon, Fraction(event.delta)) if reveals else None
        case events.RandomizedResponse(noise_parameter=0) if replacing:
            return _NO_NOISE
        case events.RandomizedResponse() if replacing:
            reveals = event.noise_parameter < 1
            return Response(event.noise_parameter, event.num_buckets) if reveals else None
    raise errors.Unsupported(f"the tight accountant cannot price {type(event).__name__} here")


def _mixture(event: events.MixtureOfGaussians) -> Step | None:
    parts = [
        (sensitivity, probability)
        for sensitivity, probability in zip(event.sensitivities, event.probabilities, strict=True)
        if probability
    ]
    if not any(sensitivity for sensitivity, _ in parts):
        return None
    if not event.standard_deviation:
        moved = sum(Fraction(probability) for sensitivity, probability in parts if sensitivity)
        return Step(_NO_NOISE, Fraction(moved, sum(Fraction(chance) for _, chance in parts)))
    shifts = tuple(sensitivity / event.standard_deviation for sensitivity, _ in parts)
    return Step(Gaussians(shifts, tuple(probability for _, probability in parts)))


def _sampled(inner: Counter[Step], rate: Fraction, replacing: bool) -> Step:
    step, runs = next(iter(inner.items()))
    if len(inner) > 1 or runs > 1:
        # Gaussians on one sample are one Gaussian. Other compositions have no such form.
        shifts = [
            part.plain_shift * math.sqrt(count)
            for part, count in inner.items()
            if part.plain_shift is not None
        ]
        if len(shifts) < len(inner):
            raise errors.Unsupported("the tight accountant cannot sample this composition")
        step = Step(Gaussians((math.hypot(*shifts),)))
    if not replacing or step.replaced:
        return replace(step, rate=step.rate * rate)
    if step.noise == _NO_NOISE:
        return Step(Guarantee(0.0, rate))
    if step.plain_shift is None:
        raise errors.Unsupported("under replace-one the tight accountant samples only Gaussians")
    return Step(Gaussians((step.plain_shift / 2,)), rate, replaced=True)
