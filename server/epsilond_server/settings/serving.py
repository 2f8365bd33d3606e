"""Where the server listens, and how it stops."""

import re
from dataclasses import dataclass
from typing import Any

from epsilond.connection import DEFAULT_ADDRESS
from epsilond.values import checks
from epsilond_server.settings.declare import Group, setting

_HOST_AND_PORT = re.compile(r"(?!unix:)(?:[\w.-]+|\[[\w:.%]+\]):(\d{1,5})", re.ASCII)
_SOCKET = re.compile(r"unix:(?!.*%00).+", re.DOTALL)  # No path holds a null byte.

wait = checks.real("from 0 to 86400", lambda seconds: 0 <= seconds <= 86_400)


def tcp_address(field: str, value: Any, forms: str = "HOST:PORT") -> str:
    match = _HOST_AND_PORT.fullmatch(checks.name(field, value))
    if not match or int(match[1]) > 65_535:
        raise checks.refusal(field, f"{forms}, such as {DEFAULT_ADDRESS} or [::1]:7433", value)
    return str(value)


def _address(field: str, value: Any) -> str:
    if _SOCKET.fullmatch(checks.name(field, value)):
        return str(value)
    return tcp_address(field, value, "unix:PATH or HOST:PORT")


def _mode(field: str, value: Any) -> str:
    if not re.fullmatch("0?[0-7]{3}", value):
        raise checks.refusal(field, "three octal digits, such as 660", value)
    return str(value)


@dataclass(frozen=True, kw_only=True)
class ServingSettings(Group):
    listen: tuple[str, ...] = setting(
        (DEFAULT_ADDRESS,),
        "Where to serve the API: HOST:PORT or unix:PATH. May be repeated.",
        checks.each(_address, least=1),
        metavar="ADDRESS",
    )
    health_listen: str | None = setting(
        None,
        "Where to answer health checks and nothing else, with no TLS.",
        _address,
        metavar="ADDRESS",
    )
    socket_mode: str = setting(
        "600", "The permissions of Unix sockets. 666 admits every user.", _mode, metavar="OCTAL"
    )
    max_connection_seconds: float | None = setting(
        None,
        "The age at which a client is asked to reconnect, which spreads load over new replicas.",
        checks.real("from 1 to 86400", lambda seconds: 1 <= seconds <= 86_400),
    )
    drain_seconds: float = setting(
        0.0, "How long to go on taking calls after SIGTERM, while reporting not serving.", wait
    )
    grace_seconds: float = setting(
        10.0, "How long after that the server has to finish its calls and exit.", wait
    )
