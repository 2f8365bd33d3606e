import os
import subprocess
import sys
import tempfile

import grpc
import psutil
import pytest

from epsilond import Client, embedded, errors
from epsilond.addresses import socket_path
from tests.support.serving import until

FORKS_AND_EXITS = """
import os, signal, sys
from epsilond import Client
from epsilond.addresses import socket_path

dp = Client.embedded()
dp.budgets.create("kept", epsilon=1.0)
if (child := os.fork()) == 0:
    signal.alarm(30)
    {leave}
assert os.waitpid(child, 0)[1] == 0
assert socket_path(dp.address).exists()
assert dp.budgets.get("kept").name == "kept"
"""
FORKS_AND_DIES = """
import os, sys
from epsilond import EmbeddedServer

server = EmbeddedServer()
if os.fork() == 0:
    print(server.pid, flush=True)
    sys.stdin.read()
os._exit(0)
"""


@pytest.fixture
def temporary_folder(monkeypatch):
    """Makes the named folder the one for temporary files. pytest's own paths are too long."""
    with tempfile.TemporaryDirectory(dir="/tmp") as parent:

        def use(name):
            os.mkdir(folder := os.path.join(parent, name))
            monkeypatch.setenv("TMPDIR", folder)
            monkeypatch.setattr(tempfile, "tempdir", folder)
            return folder

        yield use


@pytest.mark.system
@pytest.mark.parametrize("name", ["x" * 86, "é" * 40, "a,b", "a#b ?c=%41 100%"], ids=ascii)
def test_it_starts_in_any_temporary_folder_and_leaves_nothing(name, temporary_folder):
    folder = temporary_folder(name)
    with Client.embedded() as dp:
        dp.budgets.create("sales", epsilon=1.0)
        (private,) = os.listdir(folder)
        assert "ledger.db" in os.listdir(os.path.join(folder, private))
        sockets = socket_path(dp.address).parent
        assert sockets.stat().st_mode & 0o777 == 0o700
        with grpc.insecure_channel(dp.address) as plain:
            grpc.channel_ready_future(plain).result(30)
    assert os.listdir(folder) == []
    assert not sockets.exists()


def test_with_no_place_for_the_socket_it_says_what_to_set(temporary_folder, monkeypatch):
    folder = temporary_folder("a,b")
    monkeypatch.setattr(embedded, "_SHORT_FOLDERS", [f"{folder}/absent"])
    with pytest.raises(errors.Unavailable, match="Set TMPDIR"):
        Client.embedded()


@pytest.mark.system
@pytest.mark.parametrize("leave", ["sys.exit(0)", "dp.close(); sys.exit(0)"])
def test_a_forked_child_exits_and_leaves_the_server_to_its_parent(leave, temporary_folder):
    folder = temporary_folder("forked")
    program = FORKS_AND_EXITS.format(leave=leave)
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    assert os.listdir(folder) == []


@pytest.mark.system
def test_a_forked_child_does_not_keep_a_dead_parents_server_alive(temporary_folder):
    temporary_folder("forked")
    command = [sys.executable, "-c", FORKS_AND_DIES]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
        until(lambda: has_ended(pid))


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
