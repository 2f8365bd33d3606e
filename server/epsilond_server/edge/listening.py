"""Binds addresses. gRPC alone would take over any socket file, live or not."""

import contextlib
import fcntl
import os
import socket
from collections.abc import Iterator
from pathlib import Path

import grpc

from epsilond.addresses import grpc_target, socket_path
from epsilond.errors import FailedPrecondition


def listen(
    server: grpc.aio.Server,
    address: str,
    credentials: grpc.ServerCredentials | None,
    *,
    socket_mode: str,
    field: str,
) -> str:
    """The address, with the port that was chosen for port 0."""
    path = socket_path(address)
    try:
        with _claiming(path, int(socket_mode, 8)) if path else contextlib.nullcontext():
            if credentials:
                port = server.add_secure_port(grpc_target(address), credentials)
            else:
                port = server.add_insecure_port(grpc_target(address))
    except OSError as error:
        cause = error.strerror or str(error)
    except RuntimeError:
        cause = "it is in use, or not this user's to take" + ("" if path else " on this machine")
    else:
        return address if path else f"{address.rpartition(':')[0]}:{port}"
    raise FailedPrecondition(f"cannot listen on {address}: {cause}", field=field)


@contextlib.contextmanager
def _claiming(path: Path, mode: int) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        folder = os.open(path.parent, os.O_RDONLY)
        undo.callback(os.close, folder)
        # Of two servers that start together, the second must find the first one listening.
        fcntl.flock(folder, fcntl.LOCK_EX)
        _remove_if_stale(path)
        # The socket is born with its mode, so nobody else can slip in first.
        undo.callback(os.umask, os.umask(0o777 & ~mode))
        yield


def _remove_if_stale(path: Path) -> None:
    if os.path.lexists(path) and not path.is_socket():
        raise OSError("a file that is not a socket is there")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(str(path))
        except (ConnectionRefusedError, FileNotFoundError):
            path.unlink(missing_ok=True)
        else:
            raise OSError("another server is listening there")
