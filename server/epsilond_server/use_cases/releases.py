"""What a releasing use case hands over to be charged."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from epsilond.events import Event
from epsilond.values.budgets import ChargePart
from epsilond.values.mechanisms import Mechanism
from epsilond_backends.mechanisms.interface import Noise
from epsilond_server.use_cases.budgets.arithmetic import tidy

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
    """The public parameters, from `public_text`. A retry must give the same text."""
    cost: Cost
    draw: Callable[[], T]
    codec: AnswerCodec[T]


def public_text(**parameters: object) -> str:
    """Canonical JSON. Unset fields are left out, so that a new field keeps old ids replayable."""
    return _CANONICAL.encode(_given(parameters))


def _given(fields: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None and value != {}}


def _as_json(value: Any) -> object:
    if isinstance(value, Decimal):
        return str(tidy(value))  # One spelling for 1e-5 and 0.000010.
    fields = _given({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
    # Two kinds of event may have the same fields, as Gaussian and Laplace do.
    return {type(value).__name__: fields} if isinstance(value, Event) else fields


_CANONICAL = json.JSONEncoder(default=_as_json, sort_keys=True)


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
