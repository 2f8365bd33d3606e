"""How much the server takes on at once."""

from dataclasses import dataclass

from epsilond.values import checks
from epsilond_server.settings.declare import Group, setting
from epsilond_server.settings.serving import wait


@dataclass(frozen=True, kw_only=True)
class LoadSettings(Group):
    max_calls: int = setting(256, "Calls in progress, running or waiting.", checks.positive_integer)
    request_memory_mib: int | None = setting(
        None,
        "Memory for all calls in progress. By default half of the container's, up to 4096.",
        checks.integer(16, 2**30),
    )
    max_streams: int | None = setting(
        None,
        "Open streams and uploads. By default as many of the largest messages as fit in a quarter "
        "of the request memory, and at least 4.",
        checks.positive_integer,
    )
    queue_seconds: float = setting(
        1.0, "How long a call may wait for room before it is refused.", wait
    )
    stall_seconds: float = setting(
        10.0, "How long a request may take to arrive when another call needs its room.", wait
    )
    compute_threads: int | None = setting(
        None,
        "Threads that draw noise. By default one a core, within the container's limit, 2 to 8.",
        checks.integer(1, 1024),
    )
