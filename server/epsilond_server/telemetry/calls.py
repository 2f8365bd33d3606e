"""All that telemetry learns of a call."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

OK = "OK"
CANCELLED = "CANCELLED"


class FinishedCall(NamedTuple):
    """It has no size, since the number of rows or keys is private too."""

    method: str
    """SERVICE/NAME, from the protos and never from the wire."""
    caller: str | None
    outcome: str
    """OK, CANCELLED, or the reason of an error."""
    limit: str
    """The setting that an overloaded server ran into."""
    seconds: float
    traceparent: str | None


Observer: TypeAlias = Callable[[FinishedCall], None]
