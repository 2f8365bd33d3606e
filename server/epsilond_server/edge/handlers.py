"""Serves a route: decode, call its use case, encode."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any, TypeAlias, TypeVar

import grpc

from epsilond.wire.conversion import Scrutiny
from epsilond_server.edge import statuses
from epsilond_server.edge.routes import Route
from epsilond_server.settings.limits import Limits
from epsilond_server.threads import Threads
from epsilond_server.use_cases.context import Context

T = TypeVar("T")
GrpcCall: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"

# Converting a larger message would hold up the event loop.
_SMALL_MESSAGE_BYTES = 4096


def service_handlers(
    routes: Iterable[Route], limits: Limits, threads: Threads
) -> dict[str, grpc.GenericRpcHandler]:
    """A gRPC handler for each service, by its full name."""
    services: dict[str, dict[str, Any]] = {}
    for route in routes:
        methods = services.setdefault(route.rpc.service, {})
        methods[route.rpc.name] = _Method(route, limits, threads).handler()
    return {
        name: grpc.method_handlers_generic_handler(name, methods)
        for name, methods in services.items()
    }


class _Method:
    def __init__(self, route: Route, limits: Limits, threads: Threads) -> None:
        self._rpc = route.rpc
        self._answer = route.answer
        self._limits = limits
        self._threads = threads

    def handler(self) -> Any:
        if not self._rpc.streams_requests:
            return grpc.unary_unary_rpc_method_handler(self._unary)
        if self._rpc.streams_results:
            return grpc.stream_stream_rpc_method_handler(self._each)
        return grpc.stream_unary_rpc_method_handler(self._upload)

    async def _unary(self, data: bytes, call: GrpcCall) -> bytes:
        async def work(context: Context) -> bytes:
            result = await self._answer(await self._decode(data), context)
            return await self._convert(len(data), self._rpc.result.encode, result)

        return await self._guarded(work, call)

    async def _each(self, messages: AsyncIterator[bytes], call: GrpcCall) -> AsyncIterator[bytes]:
        async for data in messages:
            yield await self._unary(data, call)

    async def _upload(self, messages: AsyncIterator[bytes], call: GrpcCall) -> bytes:
        async def work(context: Context) -> bytes:
            result = await self._answer(
                (await self._decode(data) async for data in messages), context
            )
            return await self._threads.computing(self._rpc.result.encode)(result)

        return await self._guarded(work, call)

    async def _guarded(self, work: Callable[[Context], Awaitable[bytes]], call: GrpcCall) -> bytes:
        seconds = call.time_remaining()
        try:
            return await work(Context(deadline=seconds and time.monotonic() + seconds))
        except Exception as fault:
            error = statuses.as_error(fault)
        await statuses.abort(call, error)

    async def _decode(self, data: bytes) -> Any:
        scrutiny = Scrutiny(self._limits.max_event_nodes)
        return await self._convert(len(data), self._rpc.request.decode, data, scrutiny)

    async def _convert(self, size: int, convert: Callable[..., T], *arguments: Any) -> T:
        if size <= _SMALL_MESSAGE_BYTES:
            return convert(*arguments)
        return await self._threads.computing(convert)(*arguments)
