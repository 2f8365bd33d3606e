"""What the server and a worker say to each other: pickles, each behind its length."""

import struct
from typing import NamedTuple

from epsilond.errors import EpsilondError

LENGTH = struct.Struct("!Q")


class Reply(NamedTuple):
    value: bytes = b""
    """The job's result, pickled on its own so that a cache can hold it as it is."""
    error: EpsilondError | None = None
    log: tuple[tuple[int, str], ...] = ()
    """The level and text of what the job logged, for the server to log in its own format."""
    cut_short: bool = False
    """Part of the job ran out of time, so another run may give a better result."""
    retire: bool = False


def framed(message: bytes) -> bytes:
    return LENGTH.pack(len(message)) + message
