"""The two clients. They have the same methods; those of `AsyncClient` are awaited."""

from typing import Any, Self

from epsilond.api.accounting import AccountingApi, AsyncAccountingApi
from epsilond.api.aggregation import AggregationApi, AsyncAggregationApi
from epsilond.api.budgets import AsyncBudgetsApi, BudgetsApi
from epsilond.api.noise import AsyncNoiseApi, NoiseApi
from epsilond.connection import Connection, default_address
from epsilond.credentials import Credentials, File
from epsilond.embedded import EmbeddedServer
from epsilond.transport import AsyncTransport, Transport
from epsilond.values.checks import MAX_MESSAGE_BYTES


class _Client:
    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        token_file: File | None = None,
        tls: bool | None = None,
        server_ca: File | None = None,
        client_cert: File | None = None,
        client_key: File | None = None,
        server_name: str | None = None,
        timeout: float = 130.0,
        retry_seconds: float = 30.0,
        max_message_bytes: int = MAX_MESSAGE_BYTES,
    ) -> None:
        """Connect to `address`: "unix:PATH" or "host:port", by default $EPSILOND_ADDRESS.

        The caller is known by its `token`, or the one in `token_file`, or by the PEM files
        `client_cert` and `client_key`. The server's certificate must be signed by an authority
        in `server_ca` or, with only `tls=True`, by a public one. It must name the address's host,
        or `server_name`. Each of these defaults to its variable, such as $EPSILOND_TOKEN_FILE.

        `timeout` is the deadline of a call that gives none, in seconds. While the server is
        unavailable, a budgeted release is tried again for up to `retry_seconds`.
        """
        self.address = default_address() if address is None else address
        self._server: EmbeddedServer | None = None
        self.connection = Connection(
            address=self.address,
            timeout=timeout,
            retry_seconds=retry_seconds,
            max_message_bytes=max_message_bytes,
            credentials=Credentials.with_variables(
                token=token,
                token_file=token_file,
                tls=tls,
                server_ca=server_ca,
                client_cert=client_cert,
                client_key=client_key,
                server_name=server_name,
            ),
        )
        self._connect(self.connection)

    @classmethod
    def embedded(cls, **settings: Any) -> Self:
        """A client with an `EmbeddedServer` of its own, which stops when the client closes."""
        server = EmbeddedServer(**settings)
        most = int(settings.get("max_message_bytes", MAX_MESSAGE_BYTES))
        client = cls(server.address, tls=False, max_message_bytes=most)
        client._server = server
        return client

    def _connect(self, connection: Connection) -> None:
        raise NotImplementedError

    def _stop_server(self) -> None:
        if self._server is not None:
            self._server.close()


class Client(_Client):
    """A blocking client. Threads may share one."""

    def _connect(self, connection: Connection) -> None:
        self._transport = Transport(connection)
        self.noise = NoiseApi(self._transport)
        self.accounting = AccountingApi(self._transport)
        self.budgets = BudgetsApi(self._transport)
        self.aggregation = AggregationApi(self._transport)

    def close(self) -> None:
        self._transport.close()
        self._stop_server()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Client):
    """An asyncio client. Make it inside the event loop that will use it."""

    def _connect(self, connection: Connection) -> None:
        self._transport = AsyncTransport(connection)
        self.noise = AsyncNoiseApi(self._transport)
        self.accounting = AsyncAccountingApi(self._transport)
        self.budgets = AsyncBudgetsApi(self._transport)
        self.aggregation = AsyncAggregationApi(self._transport)

    async def close(self) -> None:
        await self._transport.close()
        self._stop_server()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
