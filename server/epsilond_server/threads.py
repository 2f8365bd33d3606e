"""Runs blocking use cases away from the event loop, which must stay free for health checks."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, Protocol, TypeVar

from epsilond.values.spend import Spend
from epsilond_server.use_cases.context import Context

P = ParamSpec("P")
T = TypeVar("T")

_COMPUTE_THREADS = 4
_LEDGER_THREADS = 16


class Releasing(Protocol):
    @property
    def spend(self) -> Spend | None: ...


R = TypeVar("R", bound=Releasing)


class Threads:
    """Two pools, so that a ledger that hangs holds up no call that does not need it."""

    def __init__(self) -> None:
        self._compute = ThreadPoolExecutor(_COMPUTE_THREADS, "compute")
        self._ledger = ThreadPoolExecutor(_LEDGER_THREADS, "ledger")

    def computing(self, work: Callable[P, T]) -> Callable[P, Awaitable[T]]:
        return _on(self._compute, work)

    def using_ledger(self, work: Callable[P, T]) -> Callable[P, Awaitable[T]]:
        return _on(self._ledger, work)

    def releasing(self, work: Callable[[R, Context], T]) -> Callable[[R, Context], Awaitable[T]]:
        """For a use case that needs the ledger only if its request names a budget."""
        free, budgeted = self.computing(work), self.using_ledger(work)
        return lambda request, context: (budgeted if request.spend else free)(request, context)

    def close(self) -> None:
        for pool in (self._compute, self._ledger):
            pool.shutdown(wait=False, cancel_futures=True)


def _on(pool: ThreadPoolExecutor, work: Callable[P, T]) -> Callable[P, Awaitable[T]]:
    return lambda *args, **kwargs: asyncio.wrap_future(pool.submit(work, *args, **kwargs))
