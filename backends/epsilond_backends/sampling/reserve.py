"""Draws made in advance, since a vectorised sampler is as slow for one value as for a hundred."""

import os
from collections.abc import Callable

from epsilond_backends.sampling.uniform import Integers

_BATCH = 128


class Reserve:
    """Hands out each draw of `sample` at most once, whichever thread or process asks."""

    def __init__(self, sample: Callable[[int], Integers]) -> None:
        self._sample = sample
        self._stock: tuple[int, list[int]] = (os.getpid(), [])

    def take(self) -> int:
        owner, draws = self._stock
        # A forked child holds a copy of its parent's draws, and must not use them.
        if owner == os.getpid():
            try:
                return draws.pop()
            except IndexError:
                pass
        draws = self._sample(_BATCH).tolist()
        mine: int = draws.pop()
        self._stock = (os.getpid(), draws)
        return mine
