"""The methods for selection."""

from epsilond_server.edge.routes import Route
from epsilond_server.settings.limits import Limits
from epsilond_server.threads import Threads
from epsilond_server.use_cases.mechanisms import Mechanisms
from epsilond_server.use_cases.spending import Spending


def routes(
    mechanisms: Mechanisms, spending: Spending, limits: Limits, threads: Threads
) -> list[Route]:
    return []
