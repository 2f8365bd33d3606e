"""The life of the gRPC server, from binding its addresses to draining its calls."""

import asyncio
import logging
import signal
from collections.abc import Callable

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from epsilond import errors
from epsilond_server.application import application
from epsilond_server.edge.handlers import service_handlers
from epsilond_server.settings.groups import Settings
from epsilond_server.threads import Threads

logger = logging.getLogger(__name__)


async def serve(settings: Settings, on_ready: Callable[[], None] = lambda: None) -> None:
    """Serve until SIGTERM or SIGINT."""
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    threads = Threads()
    async with application(settings, threads) as routes:
        services = service_handlers(routes, settings.limits, threads)
        server = grpc.aio.server(
            handlers=list(services.values()),
            options=[
                ("grpc.max_receive_message_length", settings.limits.max_message_bytes),
                # Otherwise a second server would silently share the port.
                ("grpc.so_reuseport", 0),
            ],
        )
        status = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(status, server)
        reflection.enable_server_reflection(
            [*services, health.SERVICE_NAME, reflection.SERVICE_NAME], server
        )
        for name in services:
            await status.set(name, health_pb2.HealthCheckResponse.SERVING)
        for address in settings.serving.listen:
            try:
                server.add_insecure_port(address)
            except RuntimeError:
                message = f"cannot listen on {address}"
                raise errors.FailedPrecondition(message, field="listen") from None
        await server.start()
        logger.info("Serving on %s", ", ".join(settings.serving.listen))
        on_ready()
        await stopping.wait()
        await status.enter_graceful_shutdown()
        await server.stop(settings.serving.grace_seconds)
    threads.close()
