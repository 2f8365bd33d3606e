"""Reads a refusal as a program in another language would."""

import contextlib

import grpc
import pytest
from grpc_status import rpc_status

from epsilond.v1.error_pb2 import ErrorDetail


@contextlib.contextmanager
def refused(field="", code=grpc.StatusCode.INVALID_ARGUMENT):
    """Expects a raw call to fail with `code`, naming `field`. Yields the detail, filled on exit."""
    detail = ErrorDetail()
    with pytest.raises(grpc.RpcError) as caught:
        yield detail
    assert caught.value.code() == code, caught.value.details()
    assert rpc_status.from_call(caught.value).details[0].Unpack(detail)
    assert detail.field == field, detail
