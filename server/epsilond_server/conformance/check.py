"""One test of a contract."""

from collections.abc import Callable
from dataclasses import dataclass

FALSE_ALARM = 1e-12
"""The chance that one statistical comparison fails a correct backend. A run makes under 1,000."""


class Violation(AssertionError):
    """The backend breaks its contract."""


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[], None]
    """Raises `Violation`, or whatever the backend raised, if the check fails."""

    def __str__(self) -> str:
        return self.name


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise Violation(complaint)
