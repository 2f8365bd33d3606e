"""The requests and results of NoiseService."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from epsilond.errors import InvalidArgument
from epsilond.events import Event
from epsilond.values import arrays, checks
from epsilond.values.arrays import Vector
from epsilond.values.mechanisms import Mechanism, check_threshold_delta
from epsilond.values.spend import Spend

DEFAULT_ALPHA = 0.05
Kind = TypeVar("Kind", np.float64, np.int64)


@dataclass(frozen=True, kw_only=True)
class MechanismRequest:
    mechanism: Mechanism

    def __post_init__(self) -> None:
        checks.apply(self, mechanism=checks.instance(Mechanism))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class NoiseRequest(MechanismRequest):
    values: Vector
    spend: Spend | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.apply(self, values=arrays.vector)


@dataclass(frozen=True, kw_only=True, eq=False)
class Noised(Generic[Kind]):
    """Values that are safe to publish. `replayed` marks the stored answer to an earlier call."""

    values: NDArray[Kind]
    replayed: bool = False


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class HistogramRequest(NoiseRequest):
    keys: Sequence[str]
    threshold_delta: float
    alpha: float = DEFAULT_ALPHA

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.apply(
            self,
            keys=arrays.distinct_texts,
            threshold_delta=check_threshold_delta,
            alpha=checks.open_probability,
        )
        if len(self.keys) != len(self.values):
            raise InvalidArgument("must be as many as the keys", field="values")


@dataclass(frozen=True, kw_only=True, eq=False)
class Histogram:
    """The keys that reached the threshold, sorted, with their noisy totals and intervals."""

    keys: list[str]
    values: Vector
    lower: Vector
    upper: Vector
    threshold: float
    replayed: bool = False


@dataclass(frozen=True, kw_only=True)
class ThresholdRequest(MechanismRequest):
    threshold_delta: float
    integer: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.apply(self, threshold_delta=check_threshold_delta, integer=checks.flag)


@dataclass(frozen=True, kw_only=True)
class Threshold:
    threshold: float


def _check_threshold(field: str, value: Any) -> float:
    return checks.integer()(field, value) if isinstance(value, int) else checks.finite(field, value)


@dataclass(frozen=True, kw_only=True)
class ThresholdDeltaRequest(MechanismRequest):
    threshold: float
    """An int for integer totals, and a float for real ones."""

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.apply(self, threshold=_check_threshold)


@dataclass(frozen=True, kw_only=True)
class ThresholdDelta:
    threshold_delta: float


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class IntervalsRequest(MechanismRequest):
    values: Vector
    alpha: float

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.apply(self, values=arrays.vector, alpha=checks.open_probability)


@dataclass(frozen=True, kw_only=True, eq=False)
class Intervals:
    """One closed interval for each noisy value."""

    lower: Vector
    upper: Vector


@dataclass(frozen=True, kw_only=True)
class Interval:
    """A closed interval. Its ends are ints for an integer value."""

    lower: float
    upper: float


@dataclass(frozen=True, kw_only=True)
class Description:
    """The noise that a mechanism really draws, and what one release is to an accountant."""

    scale: float
    variance: float
    granularity: float
    event: Event
