"""What a releasing use case hands over to be charged."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Generic, Protocol, TypeAlias, TypeVar

from epsilond.values.budgets import ChargePart
from epsilond.values.mechanisms import Mechanism
from epsilond_backends.mechanisms.interface import Noise

T = TypeVar("T")

Cost: TypeAlias = tuple[ChargePart, ...]
"""The parts of a release, which add up."""


class AnswerCodec(Protocol[T]):
    """Turns an answer into the bytes that the ledger stores, and back."""

    def encode(self, value: T, /) -> bytes: ...

    def decode(self, data: bytes, /) -> T: ...


@dataclass(frozen=True, kw_only=True)
class Release(Generic[T]):
    """An answer not yet drawn. It is a dataclass with a `replayed` field."""

    operation: str
    parameters: Callable[[], str]
    """The public parameters, from `fingerprints`. A retry must give the same text."""
    cost: Cost
    draw: Callable[[], T]
    codec: AnswerCodec[T]
    is_answered_by: Callable[[T], bool] = lambda _: True
    """Whether a stored answer to the same parameters also fits the rest of this request."""


def noise_cost(mechanism: Mechanism, noise: Noise) -> ChargePart:
    """`rho`, where it is set, is a whole guarantee by itself, and needs no delta."""
    rho = noise.rho if mechanism.rho is None else mechanism.rho
    return ChargePart(
        mechanism=mechanism.backend,
        epsilon=None if mechanism.epsilon is None else shortest_decimal(mechanism.epsilon),
        delta=None if mechanism.epsilon is None else shortest_decimal(mechanism.delta or 0.0),
        rho=None if rho is None else shortest_decimal(rho),
    )


def threshold_cost(threshold_delta: float) -> ChargePart:
    delta = shortest_decimal(threshold_delta)
    return ChargePart(mechanism="threshold", epsilon=Decimal(0), delta=delta)


def shortest_decimal(amount: float) -> Decimal:
    return Decimal(repr(amount).removesuffix(".0"))
