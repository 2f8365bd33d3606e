"""Runs a server in this process."""

import asyncio
import logging
from collections.abc import Callable

from epsilond_server.edge.server import serve
from epsilond_server.settings.groups import Settings


def run(settings: Settings, on_ready: Callable[[], None] = lambda: None) -> None:
    logging.basicConfig(level=settings.serving.log_level.upper())
    asyncio.run(serve(settings, on_ready))
