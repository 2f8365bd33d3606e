"""A bounded amount of something that calls take and give back."""

import asyncio

from epsilond.errors import Overloaded


class Room:
    """Like a semaphore with weights, whose waiters give up. Use it from one event loop."""

    def __init__(self, size: int, *, limit: str, what: str) -> None:
        self.size = size
        self.used = 0
        self._limit = limit
        self._what = what
        self._waiting: dict[asyncio.Future[None], int] = {}

    def try_take(self, amount: int = 1) -> bool:
        fits = self.used + amount <= self.size
        if fits:
            self.used += amount
        return fits

    async def take(self, amount: int, seconds: float | None) -> None:
        """Wait for `amount`. A small one may overtake a large one that does not fit yet."""
        if self.try_take(amount):
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting[turn] = amount
        try:
            await asyncio.wait([turn], timeout=seconds)
        except asyncio.CancelledError:
            if turn.done():
                self.give(amount)
            raise
        finally:
            self._waiting.pop(turn, None)
        if not turn.done():
            raise self.refusal()

    def give(self, amount: int = 1) -> None:
        """A negative amount overdraws the room, which then admits nobody until it is repaid."""
        self.used -= amount
        if self._waiting:
            for turn, wanted in list(self._waiting.items()):
                if self.try_take(wanted):
                    del self._waiting[turn]
                    turn.set_result(None)

    def refusal(self) -> Overloaded:
        return overloaded(self._what, self._limit)


def overloaded(what: str, limit: str) -> Overloaded:
    message = f"the server has no room for more {what} ({limit}); try again shortly"
    return Overloaded(message, details={"limit": limit})
