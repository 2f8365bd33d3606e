"""Files that are replaced under a running server."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from typing import Any, Generic, NoReturn, TypeVar

from epsilond.errors import EpsilondError

T = TypeVar("T")

logger = logging.getLogger(__name__)

_POLL_SECONDS = 1.0


class Reloaded(Generic[T]):
    """What `load` last gave. Only its first failure, at the start, is raised."""

    def __init__(self, name: str, load: Callable[[], T]) -> None:
        self.name = name
        self._load = load
        self.current = load()
        self.problem = ""

    def refresh(self) -> None:
        try:
            loaded = self._load()
        except EpsilondError as error:
            if self.problem != str(error):
                logger.error("The earlier %s stay in use: %s", self.name, error)
            self.problem = str(error)
            return
        if self.problem or loaded != self.current:
            self.current, self.problem = loaded, ""
            logger.info("Reloaded the %s", self.name)


async def keep_fresh(files: Sequence[Reloaded[Any]]) -> NoReturn:
    # By content, since Kubernetes swaps a link above the file and no one event tells of that.
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        for file in files:
            await asyncio.to_thread(file.refresh)
