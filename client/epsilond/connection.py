"""Where the server is, and how to open a channel to it."""

import os
import re
from dataclasses import dataclass
from typing import Any

import grpc

from epsilond.addresses import grpc_target, is_local, socket_path
from epsilond.credentials import Credentials
from epsilond.errors import InvalidArgument
from epsilond.values import checks

DEFAULT_ADDRESS = "127.0.0.1:7433"


def default_address() -> str:
    return checks.without_line_end(os.environ.get("EPSILOND_ADDRESS", "")) or DEFAULT_ADDRESS


def _dialable(field: str, value: Any) -> str:
    address = checks.name(field, value)
    # gRPC splits a path at each comma, escaped or not, and would dial what comes before it.
    if re.search(",(?!/)", str(socket_path(address) or "")):
        raise InvalidArgument(
            "gRPC cannot dial a socket with a comma in its path. Use a symbolic link to it",
            field=field,
        )
    return address


@dataclass(frozen=True, kw_only=True)
class Connection:
    address: str
    timeout: float
    retry_seconds: float
    max_message_bytes: int
    credentials: Credentials

    def __post_init__(self) -> None:
        checks.apply(
            self,
            address=_dialable,
            timeout=checks.positive,
            retry_seconds=checks.non_negative,
            max_message_bytes=checks.integer(1, 2**31 - 1),
        )
        is_exposed = not (self.credentials.uses_tls() or is_local(self.address))
        if self.credentials.current_token() and is_exposed and self.credentials.tls is None:
            raise InvalidArgument(
                "a token would cross the network in the clear. Give server_ca, or tls=True for a "
                "public authority, or tls=False if the network encrypts (as variables: "
                "EPSILOND_SERVER_CA, EPSILOND_TLS)",
                field="tls",
            )

    def open(self) -> grpc.Channel:
        target = grpc_target(self.address)
        if self.credentials.uses_tls():
            return grpc.secure_channel(target, self.credentials.for_channel(), self._options())
        return grpc.insecure_channel(target, self._options())

    def open_async(self) -> grpc.aio.Channel:
        target = grpc_target(self.address)
        if self.credentials.uses_tls():
            return grpc.aio.secure_channel(target, self.credentials.for_channel(), self._options())
        return grpc.aio.insecure_channel(target, self._options())

    def metadata(self) -> tuple[tuple[str, str], ...]:
        """The headers that go with every call."""
        token = self.credentials.current_token()
        return (("authorization", f"Bearer {token}"),) if token else ()

    def _options(self) -> list[tuple[str, int | str]]:
        name = self.credentials.server_name
        return [
            *([("grpc.ssl_target_name_override", name)] if name else []),
            ("grpc.max_receive_message_length", self.max_message_bytes),
            # Only the SDK knows which calls are safe to repeat, so gRPC must repeat none.
            ("grpc.enable_retries", 0),
            ("grpc.service_config_disable_resolution", 1),
            # Requests hold private values, which a stray http_proxy variable must not divert.
            ("grpc.enable_http_proxy", 0),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 1000),
            # A new client connects afresh, and does not inherit an older one's back-off.
            ("grpc.use_local_subchannel_pool", 1),
        ]
