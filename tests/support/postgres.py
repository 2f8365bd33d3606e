"""A throw-away PostgreSQL server on a free loopback port."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg

from tests.support import needs

PASSWORD = "throw-away-password"
_ACCOUNT = "postgres"


def _programs():
    """Debian keeps the server's programs off PATH."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return (found[-1] if found else Path(needs.program("initdb")).resolve()).parent


def _as_account(account):
    """A prefix that runs a command under `account`.

    Popen's own `user=` turns its vfork into a fork. That runs gRPC's fork handlers, which often
    crash the child while other threads are making calls.
    """
    return [needs.program("setpriv"), f"--reuid={account}", f"--regid={account}", "--clear-groups"]


class Postgres:
    """Use it as a context manager, and call `new_database()` for each ledger.

    Commits survive its crashes without `fsync`, which only a crash of the machine calls for.
    """

    def __init__(self, *, fsync=False):
        self._fsync = fsync
        self._programs = _programs()
        # PostgreSQL refuses to run as root.
        self._prefix = _as_account(_ACCOUNT) if os.geteuid() == 0 else []
        self._folder = Path(tempfile.mkdtemp(prefix="epsilond-postgres-"))
        self._numbers = itertools.count()
        self._process = None
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def __enter__(self):
        (self._folder / "password").write_text(PASSWORD)
        if self._prefix:
            shutil.chown(self._folder, _ACCOUNT, _ACCOUNT)
        options = "-D data -U epsilond --pwfile password -A password -E UTF8 --no-locale --no-sync"
        try:
            initdb = self._run("initdb", *options.split())
            assert initdb.wait() == 0, self.log()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def url(self, database):
        return f"postgresql://epsilond:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty database."""
        name = f"ledger_{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def new_schema(self):
        """The URL of an empty schema, which is much quicker to make than a database."""
        name = f"ledger_{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return self.url(f"postgres?options=-csearch_path%3D{name}")

    def program(self, name):
        """The path of a client program of the same version, such as pg_dump."""
        return self._programs / name

    def start(self):
        options = f"-D data -h 127.0.0.1 -p {self.port} -c unix_socket_directories="
        self._process = self._run("postgres", *options.split(), f"--fsync={self._fsync}")
        deadline = time.monotonic() + 60
        while True:
            with suppress(psycopg.OperationalError), psycopg.connect(self.url("postgres")):
                return
            assert self._process.poll() is None, f"exit {self._process.returncode}\n{self.log()}"
            assert time.monotonic() < deadline, self.log()
            time.sleep(0.05)

    def stop(self):
        """Stop at once with no checkpoint, so that the next start recovers as after a crash."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()

    def restart(self):
        self.stop()
        self.start()

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def frozen(self):
        """Suspend every process of the server: connections stay open and nothing answers."""
        main = psutil.Process(self._process.pid)
        main.suspend()
        children = main.children()
        try:
            for process in children:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
            yield
        finally:
            for process in [*children, main]:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def log(self):
        return (self._folder / "log").read_text()

    def _run(self, name, *arguments):
        with (self._folder / "log").open("a") as log:
            command = [*self._prefix, self.program(name), *arguments]
            return subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)
