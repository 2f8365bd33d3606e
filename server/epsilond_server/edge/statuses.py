"""The one place where an exception becomes a gRPC status."""

import logging
import traceback
from typing import Any, NoReturn

import grpc
from google.rpc import error_details_pb2, status_pb2

from epsilond import errors
from epsilond.wire import status as wire

logger = logging.getLogger(__name__)


def as_error(fault: Exception) -> errors.EpsilondError:
    if isinstance(fault, errors.EpsilondError):
        return fault
    # A stranger's exception may quote a private value, so only its type and place are kept.
    frames = traceback.extract_tb(fault.__traceback__)
    places = " > ".join(f"{frame.filename}:{frame.lineno}" for frame in frames)
    logger.error("A call failed with %s at %s", type(fault).__name__, places)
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
    await call.abort(code, text, trailers)
