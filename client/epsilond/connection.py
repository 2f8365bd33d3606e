"""Where the server is, and how to open a channel to it."""

import os
from dataclasses import dataclass

import grpc

from epsilond.values import checks

DEFAULT_ADDRESS = "127.0.0.1:7433"


def default_address() -> str:
    return os.environ.get("EPSILOND_ADDRESS") or DEFAULT_ADDRESS


@dataclass(frozen=True, kw_only=True)
class Connection:
    address: str
    timeout: float
    retry_seconds: float
    max_message_bytes: int

    def __post_init__(self) -> None:
        checks.apply(
            self,
            address=checks.name,
            timeout=checks.positive,
            retry_seconds=checks.non_negative,
            max_message_bytes=checks.integer(1, 2**31 - 1),
        )

    def open(self) -> grpc.Channel:
        return grpc.insecure_channel(self.address, self._options())

    def open_async(self) -> grpc.aio.Channel:
        return grpc.aio.insecure_channel(self.address, self._options())

    def metadata(self) -> tuple[tuple[str, str], ...]:
        """The headers that go with every call."""
        return ()

    def _options(self) -> list[tuple[str, int]]:
        return [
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
