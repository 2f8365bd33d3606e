"""Logs, metrics and traces."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from epsilond.errors import InvalidArgument
from epsilond.values import checks
from epsilond_server.settings.declare import Group, setting
from epsilond_server.settings.serving import tcp_address


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


def _collector(field: str, value: Any) -> str:
    if not re.fullmatch(r"https?://[^/\s]+/\S+", value):
        message = "must be a URL with its path, such as http://collector:4318/v1/traces"
        raise InvalidArgument(message, field=field)
    return str(value)


@dataclass(frozen=True, kw_only=True)
class TelemetrySettings(Group):
    log_level: str = setting(
        "info", "debug, info, warning or error.", checks.choice(LogLevel), metavar="LEVEL"
    )
    log_format: str = setting("text", "text or json.", checks.choice(LogFormat), metavar="FORMAT")
    log_calls: bool = setting(
        False, "Log each call's method, caller, outcome and duration.", checks.flag
    )
    metrics_listen: str | None = setting(
        None,
        "Where to serve Prometheus metrics, with no TLS or authentication.",
        tcp_address,
        metavar="HOST:PORT",
    )
    trace_endpoint: str | None = setting(
        None,
        "Where to send traces, as OTLP over HTTP. Needs the tracing extra.",
        _collector,
        metavar="URL",
    )
