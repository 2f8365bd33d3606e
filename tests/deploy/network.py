"""A network of nothing but loopback, where fixed ports and 0.0.0.0 are harmless."""

import ctypes
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

from tests.support import needs

_CLONE_NEWNET = 0x40000000


@contextmanager
def private_network():
    """Moves this thread, and the threads and processes that it starts, to a new namespace.

    gRPC's threads stay where they were started, so tests make their calls from subprocesses.
    """
    if sys.platform != "linux" or os.geteuid() != 0:
        needs.missing("making namespaces and changing user takes root on Linux")
    ip = shutil.which("ip", path="/usr/sbin:/sbin") or needs.program("ip")
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as home:
        if libc.unshare(_CLONE_NEWNET):
            needs.missing(f"no network namespace: {os.strerror(ctypes.get_errno())}")
        try:
            subprocess.run([ip, "link", "set", "lo", "up"], check=True)
            yield
        finally:
            if libc.setns(home.fileno(), _CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), "cannot return to the first network")
