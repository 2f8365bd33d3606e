"""How a use case that awaits gets its blocking work done."""

from collections.abc import Awaitable, Callable
from typing import ParamSpec, Protocol, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Offloading(Protocol):
    """Runs work away from the event loop. No thread then waits for an upload or an accountant."""

    def computing(self, work: Callable[P, T]) -> Callable[P, Awaitable[T]]: ...

    def using_ledger(self, work: Callable[P, T]) -> Callable[P, Awaitable[T]]: ...
