"""One part's privacy loss on a grid, with a forecast of what it takes to put it there."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from dp_accounting.pld import privacy_loss_mechanism as mechanisms
from numpy.typing import NDArray
from scipy import special

from epsilond import events
from epsilond.errors import Unsupported
from epsilond.events import Adjacency
from epsilond_backends.accountants.parts import Part, pure_epsilon

_Direction = mechanisms.AdjacencyType
_TAIL_MASS = 1e-22


class Masses(NamedTuple):
    """`masses[i]` lies at the loss (first + i)·grid, and `infinite` lies past them all."""

    first: int
    masses: NDArray[np.float64]
    infinite: float


class Step(ABC):
    """The loss of one run of a part, in one direction of adjacency."""

    lowest: float
    highest: float
    seconds_per_point: float
    """A rough figure from one machine. It is a constant so that answers never depend on load."""

    @abstractmethod
    def on_grid(self, grid: float) -> Masses:
        """A distribution that dominates the true one, by connecting the dots."""


class _Continuous(Step):
    def __init__(self, loss: Any, seconds_per_point: float) -> None:
        self._loss = loss
        bounds = loss.connect_dots_bounds()
        self.lowest, self.highest = float(bounds.epsilon_lower), float(bounds.epsilon_upper)
        self.seconds_per_point = seconds_per_point

    def on_grid(self, grid: float) -> Masses:
        first, last = math.floor(self.lowest / grid), math.ceil(self.highest / grid)
        epsilons = np.arange(first, last + 1) * grid
        # A mixture holds several numbers for each point and component.
        blocks = np.array_split(epsilons, 1 + len(epsilons) // 4096)
        deltas = np.concatenate([self._loss.get_delta_for_epsilon(block) for block in blocks])
        # Against e^epsilon the curve bends at each loss, by that loss's mass (Doroshenko et al.,
        # 2022). dp-accounting's own version goes through a dict, which is slow and large.
        drops = -np.diff(np.maximum.accumulate(deltas[::-1])[::-1])
        into = np.concatenate([[1 - deltas.max()], drops / -math.expm1(-grid)])
        out_of = np.concatenate([drops / math.expm1(grid), [0.0]])
        return Masses(first, np.maximum(into - out_of, 0), float(deltas[-1]))


class _MixtureLoss(mechanisms.MixtureGaussianPrivacyLoss):  # type: ignore[misc]
    """Replaces two bisections: one that runs in Python for each point, and one that can hang."""

    def connect_dots_bounds(self) -> Any:
        # Any ends are sound, since the mass past the top one counts as an infinite loss.
        reach = top = -special.ndtri(_TAIL_MASS) * self._standard_deviation
        if self.adjacency_type is _Direction.REMOVE:
            tails = special.ndtri(np.minimum(_TAIL_MASS / self.sampling_probs, 1))
            top = np.max(self.sensitivities - tails * self._standard_deviation)
        return mechanisms.ConnectDotsBounds(self.privacy_loss(-top), self.privacy_loss(reach))

    def inverse_privacy_losses(self, losses: NDArray[np.float64]) -> NDArray[np.float64]:
        sign = 1 if self.adjacency_type is _Direction.REMOVE else -1
        moved = self.sensitivities > 0
        shifts = self.sensitivities[moved, None]
        slopes = shifts / self._variance
        offsets = np.log(self.sampling_probs[moved, None]) - slopes * shifts / 2
        # With the unmoved component taken out, log(sum(exp(offsets + slopes·y))) = target. That is
        # convex in y, so Newton's method closes in from any start on its right.
        target = sign * losses + np.log(-np.expm1(np.log1p(-self._sampling_prob) - sign * losses))
        y = ((target - offsets) / slopes).min(axis=0)
        for _ in range(50):
            weights = np.exp(offsets + slopes * y - target)
            total = weights.sum(axis=0)
            y -= np.log(total) * total / (weights * slopes).sum(axis=0)
            if np.all(np.abs(total - 1) < 1e-7):
                return np.asarray(-sign * y)
        raise ArithmeticError("the loss could not be inverted")


class _Atoms(Step):
    """A loss with few values. dp-accounting rounds each up, which adds up over many runs."""

    seconds_per_point = 1e-7

    def __init__(self, losses: NDArray[np.float64], masses: NDArray[np.float64]) -> None:
        self._losses, self._masses = losses, masses
        self.lowest, self.highest = float(losses.min()), float(losses.max())

    def on_grid(self, grid: float) -> Masses:
        below = np.floor(self._losses / grid)
        # This split between the two nearest points keeps the atom's mass under both neighbours.
        share_above = np.clip(np.expm1(below * grid - self._losses) / math.expm1(-grid), 0, 1)
        first = int(below.min())
        index = (below - first).astype(np.int64)
        masses = np.bincount(
            np.concatenate([index, index + 1]),
            np.concatenate([self._masses * (1 - share_above), self._masses * share_above]),
        )
        return Masses(first, masses.astype(np.float64), 0.0)


def steps_of(part: Part, adjacency: Adjacency) -> list[Step]:
    """The loss on removing a record and on adding one, or one step where they are the same."""
    noise, rate = part.noise, part.rate
    directions = [_Direction.REMOVE] if rate == 1 else [_Direction.REMOVE, _Direction.ADD]
    match noise:
        case events.Gaussian() if rate < 1 and adjacency == Adjacency.REPLACE_ONE:
            # The two records pull opposite ways from the sample that holds neither.
            loss = mechanisms.GaussianPrivacyLoss(
                2 * noise.noise_multiplier, sampling_prob=rate, adjacency_type=_Direction.REPLACE
            )
            return [_Continuous(loss, 1.2e-5)]
        case events.Gaussian():
            return _mixture(noise.noise_multiplier, [0.0, 1.0], [1 - rate, rate])[: len(directions)]
        case events.Laplace():
            laplace = partial(mechanisms.LaplacePrivacyLoss, noise.noise_multiplier, 1, rate)
            return [_Continuous(laplace(direction), 6e-6) for direction in directions]
        case events.MixtureOfGaussians():
            return _mixture(noise.standard_deviation, noise.sensitivities, noise.probabilities)
        case events.DiscreteLaplace():
            return _discrete_laplace(noise, rate)[: len(directions)]
        case events.RandomizedResponse() | events.EpsilonDelta():
            epsilon = pure_epsilon(part)
            others = noise.num_buckets - 2 if isinstance(noise, events.RandomizedResponse) else 0
            odds = np.array([1, others * math.exp(-epsilon), math.exp(-epsilon)])
            return [_Atoms(np.array([epsilon, 0, -epsilon]), odds / odds.sum())]
    raise Unsupported(f"no loss distribution is known for {type(noise).__name__}", field="event")


def _mixture(deviation: float, shifts: Sequence[float], chances: Sequence[float]) -> list[Step]:
    seconds = 2e-6 + 2e-7 * sum(chance > 0 for chance in chances)
    return [
        _Continuous(_MixtureLoss(deviation, shifts, chances, adjacency_type=direction), seconds)
        for direction in (_Direction.REMOVE, _Direction.ADD)
    ]


def _discrete_laplace(noise: events.DiscreteLaplace, rate: float) -> list[Step]:
    decay, shift = noise.noise_parameter, noise.sensitivity
    # The outputs from 0 to `shift`. Those beyond either end have that end's loss.
    outputs = np.arange(shift + 1)
    absent = math.tanh(decay / 2) * np.exp(-decay * outputs)
    absent[[0, -1]] = np.exp([0, -decay * shift]) / (1 + math.exp(-decay))
    present = rate * absent[::-1] + (1 - rate) * absent
    losses = decay * (2.0 * outputs - shift)
    if rate < 1:
        losses = np.logaddexp(math.log1p(-rate), math.log(rate) + losses)
    return [_Atoms(losses, present), _Atoms(-losses, absent)]
