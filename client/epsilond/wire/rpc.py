"""Ties a method of the protos to the value types of its request and result."""

from typing import Generic, TypeVar

from google.protobuf.descriptor import ServiceDescriptor

from epsilond.wire.codec import Codec

Request = TypeVar("Request")
Result = TypeVar("Result")


class Rpc(Generic[Request, Result]):
    def __init__(
        self, service: ServiceDescriptor, name: str, request: type[Request], result: type[Result]
    ) -> None:
        method = service.methods_by_name[name]
        self.service = service.full_name
        self.name = name
        self.path = f"/{service.full_name}/{name}"
        self.streams_requests: bool = method.client_streaming
        self.streams_results: bool = method.server_streaming
        self.request: Codec[Request] = Codec(request, method.input_type)
        self.result: Codec[Result] = Codec(result, method.output_type)
