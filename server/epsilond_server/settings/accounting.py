"""How accounting jobs run."""

from dataclasses import dataclass

from epsilond.values import checks
from epsilond_server.settings.declare import Group, setting

_seconds = checks.real("greater than 0 and at most 86400", lambda seconds: 0 < seconds <= 86_400)


@dataclass(frozen=True, kw_only=True)
class AccountingSettings(Group):
    auto_accountants: tuple[str, ...] = setting(
        ("tight", "rdp", "pld"),
        "The accountants that auto asks, in order.",
        checks.each(checks.name, least=1),
        metavar="NAME",
    )
    auto_patience_seconds: float = setting(
        30.0, "How long auto waits for one accountant while another could answer.", _seconds
    )
    workers: int | None = setting(
        None,
        "Accounting processes. By default one a core, within the container's limits, up to 8.",
        checks.integer(1, 1024),
    )
    worker_memory_mib: int = setting(
        2048,
        "The memory that one accounting job may take. Only Linux enforces it.",
        checks.integer(256, 2**30),
    )
    worker_queue_length: int = setting(
        64, "Accounting jobs that may wait for a worker.", checks.non_negative_integer
    )
    max_job_seconds: float = setting(120.0, "The time that one accounting job may take.", _seconds)
    accounting_cache_mib: int = setting(
        16, "Memory for earlier accounting answers. 0 keeps none.", checks.non_negative_integer
    )
