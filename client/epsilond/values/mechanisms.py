"""The parameters of a noise mechanism."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from epsilond.errors import InvalidArgument
from epsilond.values import checks

MIN_EPSILON = 2.0**-50
MIN_RHO = MIN_EPSILON**2 / 2

check_epsilon = checks.privacy_amount(checks.real("at least 2^-50", lambda it: it >= MIN_EPSILON))
check_rho = checks.privacy_amount(checks.real("at least 2^-101", lambda it: it >= MIN_RHO))
check_delta = checks.privacy_amount(checks.real("at least 0 and below 1", lambda it: 0 <= it < 1))
check_threshold_delta = checks.privacy_amount(checks.open_probability)


def check_sensitivity(name: str, value: Any) -> float:
    nearest = checks.positive(name, value)
    # An integer or a fraction may have no exact double, and a smaller one would be no bound.
    exact = int(value) if hasattr(value, "__index__") else value
    return checks.finite(name, math.nextafter(nearest, math.inf)) if nearest < exact else nearest


@dataclass(frozen=True)
class Mechanism:
    """A backend's name, the privacy that it must give, and how far one person moves the input.

    One person changes at most `l0_sensitivity` positions of a vector, each by at most
    `linf_sensitivity`, and, if it is given, the whole by at most `l2_sensitivity` in length.
    Use this class for a plugin. The built-in backends have their own, such as `Laplace`.

    `epsilon`, `delta` and `rho` may be Decimals, as a budget gives them. They are rounded down.
    """

    backend: str
    _: KW_ONLY
    epsilon: float | None = None
    delta: float | None = None
    rho: float | None = None
    l0_sensitivity: int
    linf_sensitivity: float | None = None
    l2_sensitivity: float | None = None
    options: Mapping[str, str] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        checks.apply(
            self,
            backend=checks.name,
            epsilon=checks.optional(check_epsilon),
            delta=checks.optional(check_delta),
            rho=checks.optional(check_rho),
            l0_sensitivity=checks.positive_integer,
            linf_sensitivity=checks.optional(check_sensitivity),
            l2_sensitivity=checks.optional(check_sensitivity),
            options=checks.options,
        )
        if self.epsilon is None and self.rho is None:
            raise InvalidArgument("is required, unless rho is given", field="epsilon")
        if self.rho is not None and (self.epsilon is not None or self.delta):
            raise InvalidArgument("cannot be given together with epsilon or delta", field="rho")
        if self.linf_sensitivity is None and self.l2_sensitivity is None:
            message = "is required, unless l2_sensitivity is given"
            raise InvalidArgument(message, field="linf_sensitivity")


@dataclass(frozen=True, kw_only=True)
class Laplace(Mechanism):
    """Laplace noise of scale l0·linf/epsilon, for pure epsilon-differential privacy."""

    backend: str = "laplace"
    epsilon: float = field()
    linf_sensitivity: float = field()


@dataclass(frozen=True, kw_only=True)
class DiscreteLaplace(Laplace):
    """Two-sided geometric noise on the integers, for pure epsilon-differential privacy."""

    backend: str = "discrete_laplace"


@dataclass(frozen=True, kw_only=True)
class Gaussian(Mechanism):
    """Gaussian noise, for `epsilon` and `delta`, or for the zero-concentrated `rho`."""

    backend: str = "gaussian"


@dataclass(frozen=True, kw_only=True)
class DiscreteGaussian(Gaussian):
    """Gaussian noise on the integers, for `epsilon` and `delta`, or for `rho`."""

    backend: str = "discrete_gaussian"
