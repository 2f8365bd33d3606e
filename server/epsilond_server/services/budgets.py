"""BudgetService."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from epsilond_server.edge.routes import Route
from epsilond_server.registry import Registry
from epsilond_server.settings.groups import Settings
from epsilond_server.threads import Threads
from epsilond_server.use_cases.mechanisms import Mechanisms
from epsilond_server.use_cases.spending import Spending


@asynccontextmanager
async def running(
    settings: Settings, registry: Registry, threads: Threads
) -> AsyncIterator[Spending]:
    yield Spending()


def routes(
    spending: Spending, mechanisms: Mechanisms, accounting: Any, threads: Threads
) -> list[Route]:
    return []
