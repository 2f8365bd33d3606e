"""Server reflection, for callers who are known."""

from collections.abc import AsyncIterator, Iterable
from typing import Any

import grpc
from grpc_reflection.v1alpha import reflection
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest

from epsilond_server.edge.exchange import Exchange, parse_small
from epsilond_server.edge.gate import Gate

# The two versions have the same messages, and grpcio ships only the older.
_SERVICES = ("grpc.reflection.v1.ServerReflection", reflection.SERVICE_NAME)
_METHOD = "ServerReflectionInfo"


def reflection_handlers(services: Iterable[str], gate: Gate) -> list[grpc.GenericRpcHandler]:
    servicer: Any = reflection.aio.ReflectionServicer([*services, reflection.SERVICE_NAME])

    async def reflect(exchange: Exchange) -> None:
        async def requests() -> AsyncIterator[ServerReflectionRequest]:
            while (data := await exchange.next_request()) is not None:
                yield parse_small(ServerReflectionRequest, data)

        exchange.context()
        await exchange.open_stream()
        async for answer in servicer.ServerReflectionInfo(requests(), exchange.call):
            await exchange.send(answer.SerializeToString())

    return [
        grpc.method_handlers_generic_handler(
            name, {_METHOD: gate.handler(reflect, streams_results=True, method=f"{name}/{_METHOD}")}
        )
        for name in _SERVICES
    ]
