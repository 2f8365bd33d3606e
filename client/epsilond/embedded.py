"""A private server in a child process, for notebooks, scripts and tests."""

import importlib.util
import os
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from epsilond import errors

MISSING_SERVER = (
    "only the epsilond SDK is installed. The server and the command line need the `server` "
    "extra: install epsilond again with it, as in pip install '.[server]' in a checkout"
)
_STOP_SECONDS = 15
# One light module from each family of packages that the extra brings.
_SERVER_MODULES = ("click", "dp_accounting", "grpc_health", "mpmath", "rich", "sqlalchemy")


def has_server_extra() -> bool:
    return all(importlib.util.find_spec(module) for module in _SERVER_MODULES)


class EmbeddedServer:
    """Runs `epsilond serve` on a socket of its own, until it is closed or this process ends.

    `settings` are the flags of `epsilond serve`, spelled as keywords. It ignores the EPSILOND_*
    variables. Its ledger is temporary unless `ledger` names one, so its budgets end with it.
    """

    def __init__(self, **settings: str | float | bool | Path | Sequence[str]) -> None:
        if not has_server_extra():
            raise errors.Unavailable(MISSING_SERVER)
        folder = tempfile.TemporaryDirectory(prefix="epsilond-")
        self.address = f"unix:{folder.name}/api.sock"
        defaults = {"ledger": f"sqlite:///{folder.name}/ledger.db", "log_level": "warning"}
        chosen = defaults | settings | {"listen": self.address}
        # Variables, unlike flags, keep a ledger's password out of the process list.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("EPSILOND_")}
        environment |= {f"EPSILOND_{k.upper()}": _text(v) for k, v in chosen.items()}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "epsilond_server.supervised", *chosen],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            text=True,
            # Interrupting a notebook cell must not take the server with it.
            start_new_session=True,
        )
        self.pid = self._process.pid
        self._stop = weakref.finalize(self, _stop, self._process, folder)
        assert self._process.stdout is not None
        if (report := self._process.stdout.readline().strip()) != "ready":
            self.close()
            raise errors.Unavailable(f"the embedded server did not start: {report or 'it crashed'}")

    def close(self) -> None:
        self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _text(value: object) -> str:
    return ",".join(value) if isinstance(value, list | tuple) else str(value)


def _stop(process: subprocess.Popen[str], folder: tempfile.TemporaryDirectory[str]) -> None:
    process.terminate()
    try:
        process.communicate(timeout=_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.communicate()
    folder.cleanup()
