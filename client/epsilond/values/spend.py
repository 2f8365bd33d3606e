"""Which budget pays for a release."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from epsilond.errors import InvalidArgument
from epsilond.values import checks

MAX_WINDOWS = 1_000
_names = checks.each(checks.name, most=MAX_WINDOWS)


def check_windows(field: str, value: Any) -> tuple[str, ...]:
    """Windows are a set, so neither their order nor a repeat changes a request."""
    return tuple(sorted(set(_names(field, value))))


@dataclass(frozen=True, kw_only=True)
class Spend:
    budget: str
    request_id: str
    windows: Sequence[str] = ()

    def __post_init__(self) -> None:
        checks.apply(
            self,
            budget=checks.name,
            request_id=checks.name,
            windows=check_windows,
        )


def spend_from(budget: str | None, request_id: str | None, windows: Sequence[str]) -> Spend | None:
    """The Spend for a releasing call's arguments, with a fresh request id if none is given."""
    if budget is not None:
        request_id = str(uuid.uuid4()) if request_id is None else request_id
        return Spend(budget=budget, request_id=request_id, windows=windows)
    if request_id is not None or windows:
        raise InvalidArgument("is required when a request id or windows are given", field="budget")
    return None
