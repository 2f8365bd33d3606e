"""The standard health service, open to anybody. Only "liveness" stays up while draining."""

import asyncio
from collections.abc import Iterable
from typing import Any

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from epsilond import errors
from epsilond_server.edge.exchange import Exchange, parse_small
from epsilond_server.edge.gate import Gate

HEALTH_SERVICE = "grpc.health.v1.Health"
_LIVENESS = "liveness"


class Health:
    """grpcio's own servicer reads messages of any size, and its watchers hold up a shutdown."""

    def __init__(self, services: Iterable[str]) -> None:
        self._names = {"", _LIVENESS, *services}
        self.draining = asyncio.Event()
        self.closing = asyncio.Event()

    def handler(self, gate: Gate) -> grpc.GenericRpcHandler:
        methods = {
            "Check": gate.handler(self._check, streams_results=False, method=None),
            "Watch": gate.handler(self._watch, streams_results=True, method=None),
        }
        return grpc.method_handlers_generic_handler(HEALTH_SERVICE, methods)

    async def _check(self, exchange: Exchange) -> bytes:
        name = _service_in(await exchange.probe())
        if name not in self._names:
            raise errors.NotFound("this server has no such service", field="service")
        return self._status(name)

    async def _watch(self, exchange: Exchange) -> None:
        name = _service_in(await exchange.probe())
        await exchange.send(first := self._status(name))
        await self.draining.wait()
        if (last := self._status(name)) != first:
            await exchange.send(last)
        await self.closing.wait()
        raise errors.Unavailable("the server is shutting down")

    def _status(self, name: str) -> bytes:
        status: Any = HealthCheckResponse.SERVING
        if name not in self._names:
            status = HealthCheckResponse.SERVICE_UNKNOWN
        elif self.draining.is_set() and name != _LIVENESS:
            status = HealthCheckResponse.NOT_SERVING
        return HealthCheckResponse(status=status).SerializeToString()


def _service_in(data: bytes) -> str:
    return parse_small(HealthCheckRequest, data).service
