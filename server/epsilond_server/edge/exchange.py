"""Reads and writes the messages of one call, within the room that the server has."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from typing import TypeAlias, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from epsilond.errors import InvalidArgument
from epsilond_server.authentication.identity import Authentication
from epsilond_server.edge.admission import Admission, Ticket
from epsilond_server.edge.rooms import Room
from epsilond_server.use_cases.context import Caller, Context

M = TypeVar("M", bound=Message)
GrpcCall: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"

SMALL_MESSAGE_BYTES = 4096
"""The bound on the number of calls is bound enough for messages of this size."""

# Peak memory for each byte of a message: its copies, its decoded form, the noise and the answer.
_WORK_PER_BYTE = 12
# The same for an upload, whose rows are kept compactly.
_WORK_PER_UPLOADED_BYTE = 5


class Exchange:
    """`Overloaded` comes only while a first request or an upload is read, so before any noise."""

    def __init__(
        self, call: GrpcCall, admission: Admission, authentication: Authentication
    ) -> None:
        self.call = call
        self.caller: Caller | None = None
        self._authentication = authentication
        self._admission = admission
        self._ticket = Ticket(admission)
        self._has_sent = False

    def context(self) -> Context:
        """Who is calling, as of now. Ask before reading, so that a stranger takes no room."""
        self.caller = self._authentication.identify(self.call)
        seconds = self.call.time_remaining()
        return Context(caller=self.caller, deadline=seconds and time.monotonic() + seconds)

    async def request(self) -> bytes:
        """The message of a unary call."""
        admission, arrivals = self._admission, self._admission.arrivals
        give_up = time.monotonic() + admission.queue_seconds
        await self._ticket.hold(admission.calls, 1, 0)
        data = await self._only_message(arrivals)
        # To wait in the last free place would keep small calls out.
        patience = give_up - time.monotonic() if arrivals.used < arrivals.size else 0
        await self._hold_work(len(data), _WORK_PER_BYTE, patience)
        self._ticket.settle(arrivals, 0)
        return data

    async def probe(self) -> bytes:
        """The message of a health check."""
        data = await self._only_message(self._admission.probes)
        self._ticket.close()
        return data

    async def upload(self) -> AsyncIterator[bytes]:
        """The messages of an open stream that answers once, when it has them all."""
        received = 0
        while (data := await self._admission.unless_stalled(self._read)) is not None:
            received += len(data)
            await self._hold_work(received, _WORK_PER_UPLOADED_BYTE, self._admission.queue_seconds)
            yield data

    async def open_stream(self) -> None:
        await self._ticket.hold(self._admission.calls, 1, 0)
        await self._ticket.hold(self._admission.streams, 1, self._admission.queue_seconds)

    async def next_request(self) -> bytes | None:
        """In an open stream. It is slowed and never refused, as it may have released already."""
        data = await self._read()
        if data is not None:
            await self._hold_work(len(data), _WORK_PER_BYTE, None)
        return data

    async def send(self, data: bytes) -> None:
        # The stream's place covers the answer, so a slow reader holds up nobody else.
        self._ticket.settle(self._admission.work, 0)
        self._has_sent = True
        try:
            await self.call.write(data)
        except grpc.aio.BaseError:
            raise asyncio.CancelledError from None

    def close(self, answer: bytes | None) -> None:
        """Give everything back, but for the memory of an answer that gRPC has yet to send."""
        self._ticket.close()
        if answer and len(answer) > SMALL_MESSAGE_BYTES and (task := asyncio.current_task()):
            ticket = self._ticket
            # gRPC makes a copy.
            ticket.settle(self._admission.work, 2 * len(answer))
            task.add_done_callback(lambda _: ticket.close())

    async def _only_message(self, places: Room) -> bytes:
        await self._ticket.hold(places, 1, self._admission.queue_seconds)
        if (data := await self._admission.unless_stalled(self._read)) is None:
            raise InvalidArgument("the call has no request message")
        return data

    async def _hold_work(self, size: int, per_byte: int, seconds: float | None) -> None:
        work = self._admission.work
        # A call too large for the room runs all the same, with no other of its kind beside it.
        amount = min(size * per_byte, work.size * 7 // 8) if size > SMALL_MESSAGE_BYTES else 0
        await self._ticket.hold(work, amount, seconds)

    async def _read(self) -> bytes | None:
        try:
            data = await self.call.read()
            if isinstance(data, bytes):
                return data
            # gRPC reports a broken call as the end of its messages, so half an upload would pass
            # for the whole. Sending fails on a broken call.
            if not self._has_sent:
                await self.call.send_initial_metadata(())
        except grpc.aio.BaseError:
            raise asyncio.CancelledError from None
        return None


def parse_small(kind: type[M], data: bytes) -> M:
    """A request of one of gRPC's standard services."""
    with contextlib.suppress(DecodeError):
        if len(data) <= SMALL_MESSAGE_BYTES:
            return kind.FromString(data)
    raise InvalidArgument(f"the {kind.__name__} is malformed or too long")
