"""The one place where an exception becomes a gRPC status."""

import asyncio
import logging
from typing import Any, NoReturn

import grpc
from google.rpc import error_details_pb2, status_pb2

from epsilond import errors
from epsilond.wire import status as wire
from epsilond_server.telemetry.logs import type_and_place

logger = logging.getLogger(__name__)


def as_error(fault: Exception) -> errors.EpsilondError:
    if not isinstance(fault, errors.EpsilondError):
        logger.error("A call failed with %s", type_and_place(fault))
    # These lead to the request, in cycles that would keep its memory until the next collection.
    fault.__traceback__ = fault.__context__ = fault.__cause__ = None
    if isinstance(fault, errors.EpsilondError):
        return fault
    return errors.Internal("the server failed; its log has the place")


async def abort(call: grpc.aio.ServicerContext[Any, Any], error: errors.EpsilondError) -> NoReturn:
    code, detail = wire.to_status(error)
    text = f"{detail.field}: {detail.message}" if detail.field else detail.message
    rich = status_pb2.Status(code=code.value[0], message=text)
    rich.details.add().Pack(detail)
    if detail.field:
        violation = {"field": detail.field, "description": detail.message}
        rich.details.add().Pack(error_details_pb2.BadRequest(field_violations=[violation]))
    trailers: Any = (
        (wire.TRAILER, detail.SerializeToString()),
        ("grpc-status-details-bin", rich.SerializeToString()),
    )
    try:
        await call.abort(code, text, trailers)
    except grpc.aio.InternalError:
        # The caller has gone.
        raise asyncio.CancelledError from None
