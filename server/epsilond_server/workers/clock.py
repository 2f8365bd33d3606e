"""The time that the running job has left. For code that runs inside a worker."""

import math
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


class OutOfTime(BaseException):
    """A block used up its share. It is no `Exception`, so that the block cannot swallow it."""


@dataclass
class JobClock:
    deadline: float = math.inf
    cut_short: bool = False

    @contextmanager
    def share(self, fraction: float, most_seconds: float) -> Iterator[None]:
        """Raise `OutOfTime` in the block after `fraction` of the time left, or `most_seconds`."""
        if math.isinf(self.deadline):
            yield
            return
        signal.signal(signal.SIGALRM, self._interrupt)
        seconds = min(fraction * (self.deadline - time.monotonic()), most_seconds)
        signal.setitimer(signal.ITIMER_REAL, max(seconds, 1e-3))
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _interrupt(self, *_: object) -> None:
        self.cut_short = True
        raise OutOfTime


job_clock = JobClock()
