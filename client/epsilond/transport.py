"""Makes calls over a channel, blocking or with asyncio."""

import asyncio
import time
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from typing import Any, TypeVar

import grpc

from epsilond import errors
from epsilond.calls import Attempts, Call
from epsilond.connection import Connection
from epsilond.values import checks
from epsilond.wire.rpc import Request, Result, Rpc
from epsilond.wire.status import from_status

T = TypeVar("T")

# gRPC reads a deadline that is much further off as one that has passed.
_LONGEST_TIMEOUT = 1e8


class _Transport:
    def __init__(self, connection: Connection, channel: Any) -> None:
        self._connection = connection
        self._channel = channel
        self._methods: dict[str, Any] = {}

    def _start(self, rpc: Rpc[Any, Any], payload: object, timeout: float) -> Any:
        if rpc.path not in self._methods:
            sends = "stream" if rpc.streams_requests else "unary"
            gets = "stream" if rpc.streams_results else "unary"
            self._methods[rpc.path] = getattr(self._channel, f"{sends}_{gets}")(rpc.path)
        return self._methods[rpc.path](
            payload, timeout=min(timeout, _LONGEST_TIMEOUT), metadata=self._connection.metadata()
        )

    def _attempts(self, call: Call[Any]) -> Attempts:
        timeout = self._connection.timeout if call.timeout is None else call.timeout
        return Attempts(call, checks.positive("timeout", timeout), self._connection.retry_seconds)

    def _payload(self, call: Call[Any]) -> bytes | Iterator[bytes]:
        if call.rpc.streams_requests:
            return (self._encode(call.rpc, request) for request in call.request())
        return self._encode(call.rpc, call.request)

    def _encode(self, rpc: Rpc[Request, Any], request: Request) -> bytes:
        data = rpc.request.encode(request)
        if len(data) > (most := self._connection.max_message_bytes):
            raise errors.LimitExceeded(
                f"a message may have at most {most:,} bytes (max_message_bytes)",
                details={"limit": "max_message_bytes"},
            )
        return data

    def _translate(self, failure: Any) -> errors.EpsilondError:
        error = from_status(failure.code(), failure.details(), failure.trailing_metadata() or ())
        if type(error) is errors.Unavailable:
            error.message = f"epsilond at {self._connection.address}: {error.message}"
        elif (
            failure.code() is grpc.StatusCode.RESOURCE_EXHAUSTED and not failure.trailing_metadata()
        ):
            # gRPC itself refused a message, on one side or the other.
            error.message += " (max_message_bytes)"
            error.details["limit"] = "max_message_bytes"
        return error


class Transport(_Transport):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection, connection.open())

    def make(self, call: Call[T]) -> T:
        attempts = self._attempts(call)
        while True:
            try:
                data = self._start(call.rpc, self._payload(call), attempts.seconds_left())
                return call.finish(call.rpc.result.decode(data))
            except grpc.RpcError as failure:
                time.sleep(attempts.pause_after(self._translate(failure)))

    def stream(
        self, rpc: Rpc[Request, Result], requests: Iterable[Request], timeout: float
    ) -> Iterator[Result]:
        """Yield the result of each request. A bad request is raised after those before it."""
        faults: list[Exception] = []

        def payload() -> Iterator[bytes]:
            try:
                yield from (self._encode(rpc, request) for request in requests)
            except Exception as fault:
                faults.append(fault)

        responses = self._start(rpc, payload(), checks.positive("timeout", timeout))
        try:
            yield from map(rpc.result.decode, responses)
        except grpc.RpcError as failure:
            raise self._translate(failure) from None
        finally:
            responses.cancel()
        if faults:
            raise faults[0]

    def close(self) -> None:
        self._channel.close()


class AsyncTransport(_Transport):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection, connection.open_async())

    async def make(self, call: Call[T]) -> T:
        attempts = self._attempts(call)
        while True:
            try:
                data = await self._start(call.rpc, self._payload(call), attempts.seconds_left())
                return call.finish(call.rpc.result.decode(data))
            except grpc.RpcError as failure:
                await asyncio.sleep(attempts.pause_after(self._translate(failure)))

    async def stream(
        self, rpc: Rpc[Request, Result], requests: AsyncIterable[Request], timeout: float
    ) -> AsyncIterator[Result]:
        """Yield the result of each request. A bad request is raised after those before it."""
        faults: list[Exception] = []

        async def payload() -> AsyncIterator[bytes]:
            try:
                async for request in requests:
                    yield self._encode(rpc, request)
            except Exception as fault:
                faults.append(fault)

        responses = self._start(rpc, payload(), checks.positive("timeout", timeout))
        try:
            async for data in responses:
                yield rpc.result.decode(data)
        except grpc.RpcError as failure:
            raise self._translate(failure) from None
        finally:
            responses.cancel()
        if faults:
            raise faults[0]

    async def close(self) -> None:
        await self._channel.close()
