"""Where and how the server listens."""

from dataclasses import dataclass
from enum import StrEnum

from epsilond.connection import DEFAULT_ADDRESS
from epsilond.values import checks
from epsilond_server.settings.declare import Group, setting


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


@dataclass(frozen=True, kw_only=True)
class ServingSettings(Group):
    listen: tuple[str, ...] = setting(
        (DEFAULT_ADDRESS,),
        "Where to serve the API: HOST:PORT or unix:PATH. May be repeated.",
        checks.each(checks.name, least=1),
        metavar="ADDRESS",
    )
    grace_seconds: float = setting(
        10.0, "How long running calls may take to finish at shutdown.", checks.non_negative
    )
    log_level: str = setting(
        "info", "debug, info, warning or error.", checks.choice(LogLevel), metavar="LEVEL"
    )
