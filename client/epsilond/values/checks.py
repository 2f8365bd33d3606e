"""Rules for public parameters. Messages quote the value, so never pass a private one."""

import math
import numbers
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sized
from decimal import Decimal
from enum import StrEnum
from typing import Any, TypeVar

from epsilond.errors import InvalidArgument, LimitExceeded

INT64_MIN = -(2**63)
INT64_MAX = 2**63 - 1
MAX_MESSAGE_BYTES = 64 * 2**20
MAX_TEXT_LENGTH = 256
MAX_OPTIONS = 64

T = TypeVar("T")
E = TypeVar("E", bound=StrEnum)
Rule = Callable[[str, Any], T]


def apply(instance: object, **rules: Rule[object]) -> None:
    """Check the named fields of a frozen dataclass, and store their normal forms."""
    for field, rule in rules.items():
        object.__setattr__(instance, field, rule(field, getattr(instance, field)))


def refusal(field: str, rule: str, value: object) -> InvalidArgument:
    # Python refuses to print an integer of thousands of digits.
    is_huge = isinstance(value, int) and value.bit_length() > 256
    shown = "a huge integer" if is_huge else reprlib.repr(value)
    return InvalidArgument(f"must be {rule}, got {shown}", field=field)


def real(rule: str, holds: Callable[[float], bool]) -> Rule[float]:
    """A rule for a finite number of which `holds` is true. `rule` says the same in words."""

    def check(field: str, value: Any) -> float:
        if type(value) is not float:
            if isinstance(value, bool) or not isinstance(value, numbers.Real):
                raise refusal(field, "a number", value)
            try:
                value = float(value)
            except OverflowError:
                raise refusal(field, "finite", value) from None
        if not math.isfinite(value):
            raise refusal(field, "finite", value)
        if not holds(value):
            raise refusal(field, rule, value)
        return float(value) + 0.0  # Adding zero turns -0.0 into 0.0.

    return check


finite = real("finite", lambda _: True)
positive = real("greater than 0", lambda value: value > 0)
non_negative = real("at least 0", lambda value: value >= 0)
probability = real("from 0 to 1", lambda value: 0 <= value <= 1)
open_probability = real("strictly between 0 and 1", lambda value: 0 < value < 1)


def privacy_amount(rule: Rule[float], *, round_up: bool = False) -> Rule[float]:
    """`rule`, for an epsilon, a delta or a rho. It also takes a Decimal, such as a budget gives.

    A float is charged as its shortest decimal. So a Decimal becomes the largest float that is
    charged no more, which fits wherever the Decimal does. A loss that was stated for a release
    made elsewhere must `round_up` instead, to the smallest float that is charged no less.
    """

    def check(field: str, value: Any) -> float:
        if not isinstance(value, Decimal):
            return rule(field, value)
        if not value.is_finite() or math.isinf(nearest := float(value)):
            raise refusal(field, "finite", value)
        charged = Decimal(repr(nearest))
        if round_up and charged < value:
            nearest = math.nextafter(nearest, math.inf)
        elif not round_up and charged > value:
            nearest = math.nextafter(nearest, -math.inf)
        # Rounding must not turn a negative amount into zero, which a rule may allow.
        return rule(field, min(nearest, -math.ulp(0)) if value < 0 else nearest)

    return check


def integer(least: int = INT64_MIN, most: int = INT64_MAX) -> Rule[int]:
    """A rule for a whole number. A float that is one, such as 1e6, counts."""

    def check(field: str, value: Any) -> int:
        if type(value) is not int:
            is_whole = isinstance(value, numbers.Integral) or (
                isinstance(value, float) and value.is_integer()
            )
            if isinstance(value, bool) or not is_whole:
                raise refusal(field, "a whole number", value)
        if value < least:
            raise refusal(field, f"at least {least}", value)
        if value > most:
            raise refusal(field, f"at most {most}", value)
        return int(value)

    return check


positive_integer = integer(1)
non_negative_integer = integer(0)


def flag(field: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise refusal(field, "true or false", value)
    return value


def name(field: str, value: Any) -> str:
    """A short, printable, non-empty text."""
    if not (isinstance(value, str) and 0 < len(value) <= MAX_TEXT_LENGTH and value.isprintable()):
        raise refusal(field, f"1 to {MAX_TEXT_LENGTH} printable characters", value)
    return str(value)


def without_line_end(text: str) -> str:
    """A variable's value. A bare line end stays, to be refused: empty would mean unset."""
    return text.rstrip("\r\n") or text


def options(field: str, value: Any) -> dict[str, str]:
    """A backend's own settings, as text."""
    if not isinstance(value, Mapping) or len(value) > MAX_OPTIONS:
        raise refusal(field, f"a mapping of at most {MAX_OPTIONS} entries", value)
    return {name(field, key): name(f"{field}.{key}", value[key]) for key in value}


def choice(kind: type[E]) -> Rule[E]:
    def check(field: str, value: Any) -> E:
        try:
            return kind(value)
        except ValueError:
            raise refusal(field, f"one of {', '.join(kind)}", value) from None

    return check


def instance(kind: type[T]) -> Rule[T]:
    def check(field: str, value: Any) -> T:
        if not isinstance(value, kind):
            # The type alone is named: this may be private data in the wrong position.
            message = f"must be a {kind.__name__}, got a {type(value).__name__}"
            raise InvalidArgument(message, field=field)
        return value

    return check


def optional(rule: Rule[T]) -> Rule[T | None]:
    return lambda field, value: None if value is None else rule(field, value)


def each(rule: Rule[T], *, least: int = 0, most: int = INT64_MAX) -> Rule[tuple[T, ...]]:
    """A rule for a list of `least` to `most` items."""

    def check(field: str, value: Any) -> tuple[T, ...]:
        if isinstance(value, str | bytes) or not isinstance(value, Iterable):
            raise refusal(field, "a list", value)
        items: Any = value if isinstance(value, Sized) else list(value)
        if len(items) < least:
            raise InvalidArgument(f"must hold at least {least}, got {len(items)}", field=field)
        if len(items) > most:
            raise LimitExceeded(f"may hold at most {most:,}, got {len(items):,}", field=field)
        return tuple(rule(f"{field}[{index}]", item) for index, item in enumerate(items))

    return check
