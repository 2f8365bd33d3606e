"""A proxy that records each call to a real server, and can lose answers on their way back."""

import contextlib
import socket
import struct
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import grpc


@dataclass
class Exchange:
    method: str
    request: bytes
    answer: bytes | None = None  # None if the server refused


class Proxy(grpc.GenericRpcHandler):
    """`fault(proxy, exchange, context)` runs once the server has answered, before the client knows.

    Clients reach it through a relay of bytes, because a gRPC server cannot break one connection.
    """

    def __init__(self, upstream, family, fault=lambda *_: None):
        self.exchanges = []
        self._fault = fault
        self._connections = []
        self._folder = tempfile.TemporaryDirectory()
        self._channel = grpc.insecure_channel(upstream)
        self._inner_path = f"{self._folder.name}/inner.sock"
        self._server = grpc.server(ThreadPoolExecutor(4), handlers=[self])
        self._server.add_insecure_port(f"unix:{self._inner_path}")
        self._server.start()
        if family == socket.AF_UNIX:
            self._listener = socket.create_server(f"{self._folder.name}/api.sock", family=family)
            self.address = f"unix:{self._listener.getsockname()}"
        else:
            self._listener = socket.create_server(("127.0.0.1", 0))
            self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _hang_up(self._listener)
        self.cut_connections()
        self._server.stop(None).wait()
        self._channel.close()
        self._folder.cleanup()

    def cut_connections(self):
        connections, self._connections = self._connections, []
        for connection in connections:
            _hang_up(connection)

    def service(self, handler_call_details):
        def forward(request, context):
            exchange = Exchange(handler_call_details.method, request)
            self.exchanges.append(exchange)
            try:
                exchange.answer = self._channel.unary_unary(exchange.method)(request)
            except grpc.RpcError as refusal:
                context.set_trailing_metadata(refusal.trailing_metadata())
                context.abort(refusal.code(), refusal.details())
            self._fault(self, exchange, context)
            return exchange.answer

        return grpc.unary_unary_rpc_method_handler(forward)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                outer, _ = self._listener.accept()
                inner = socket.socket(socket.AF_UNIX)
                inner.connect(self._inner_path)
                self._connections += [outer, inner]
                for ends in ((outer, inner), (inner, outer)):
                    threading.Thread(target=_relay, args=ends, daemon=True).start()


def _relay(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)


def _hang_up(connection):
    with contextlib.suppress(OSError), connection:
        # Without lingering, TCP sends a reset, as when a server dies with a request unread.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        # Closing alone would not wake a thread that is waiting on the socket.
        connection.shutdown(socket.SHUT_RD)
