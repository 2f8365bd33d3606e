"""What every call goes through: who made it, its room, its errors and its telemetry."""

import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeAlias

import grpc

from epsilond.errors import EpsilondError
from epsilond.wire.status import to_status
from epsilond_server.authentication.identity import Authentication
from epsilond_server.edge import statuses
from epsilond_server.edge.admission import Admission
from epsilond_server.edge.exchange import Exchange, GrpcCall
from epsilond_server.telemetry.calls import CANCELLED, OK, FinishedCall, Observer

Work: TypeAlias = Callable[[Exchange], Awaitable[bytes | None]]
"""Reads its own requests. It returns its one answer, or sends several and returns none."""


class Gate:
    def __init__(
        self, admission: Admission, authentication: Authentication, observers: Sequence[Observer]
    ) -> None:
        self._admission = admission
        self._authentication = authentication
        self._observers = observers

    def handler(self, work: Work, *, streams_results: bool, method: str | None) -> Any:
        """With no `method` it is left out of telemetry."""
        is_observed = bool(self._observers)

        async def serve(_: object, call: GrpcCall) -> bytes | None:
            started = time.monotonic()
            exchange = Exchange(call, self._admission, self._authentication)
            answer, error, outcome = None, None, CANCELLED
            try:
                answer, outcome = await work(exchange), OK
            except Exception as fault:
                error = statuses.as_error(fault)
                outcome = to_status(error)[1].reason
            finally:
                exchange.close(answer)
                if method and is_observed:
                    self._report(method, exchange, outcome, error, time.monotonic() - started)
            if error:
                await statuses.abort(call, error)
            return answer

        # The wire is the same as for a unary request, but gRPC leaves the reading to the handler.
        if streams_results:
            return grpc.stream_stream_rpc_method_handler(serve)
        return grpc.stream_unary_rpc_method_handler(serve)

    def _report(
        self,
        method: str,
        exchange: Exchange,
        outcome: str,
        error: EpsilondError | None,
        seconds: float,
    ) -> None:
        headers: Any = exchange.call.invocation_metadata() or ()
        finished = FinishedCall(
            method=method,
            caller=exchange.caller.name if exchange.caller else None,
            outcome=outcome,
            limit=error.details.get("limit", "") if error else "",
            seconds=seconds,
            traceparent=dict(headers).get("traceparent"),
        )
        for observe in self._observers:
            observe(finished)
