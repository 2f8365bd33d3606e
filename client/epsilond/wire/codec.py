"""Turns one value type into the bytes of its message, and back."""

from typing import Any, Generic, TypeVar

from google.protobuf import message_factory
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError, Message

from epsilond.errors import InvalidArgument, LimitExceeded
from epsilond.wire.conversion import Scrutiny, message_form

T = TypeVar("T")


class Codec(Generic[T]):
    def __init__(self, value_type: Any, descriptor: Descriptor) -> None:
        self.message_type = message_factory.GetMessageClass(descriptor)
        self._form = message_form(value_type, descriptor)

    def to_message(self, value: T) -> Message:
        message = self.message_type()
        try:
            self._form.write(message, value)
        except RecursionError:
            details = {"limit": "max_event_depth"}
            raise LimitExceeded("the event has too many levels", details=details) from None
        return message

    def from_message(self, message: Message, scrutiny: Scrutiny | None = None) -> T:
        value: T = self._form.read(message, scrutiny)
        return value

    def encode(self, value: T) -> bytes:
        return self.to_message(value).SerializeToString(deterministic=True)

    def decode(self, data: bytes, scrutiny: Scrutiny | None = None) -> T:
        try:
            message = self.message_type.FromString(data)
        except DecodeError:
            name = self.message_type.DESCRIPTOR.name
            raise InvalidArgument(f"the {name} is malformed, or nested too deeply") from None
        return self.from_message(message, scrutiny)
