import asyncio
import os

import grpc
import pytest

from epsilond import errors
from epsilond.addresses import socket_path
from epsilond_server.edge.listening import listen
from tests.support.serving import health_of


def refusal_at(address):
    async def attempt():
        listen(grpc.aio.server(), address, None, socket_mode="600", field="listen")

    with pytest.raises(errors.FailedPrecondition) as caught:
        asyncio.run(attempt())
    return str(caught.value)


def test_a_live_socket_is_never_taken_over(server):
    assert "another server is listening" in refusal_at(server.address)
    assert health_of(server.address) == "SERVING"


def test_a_socket_is_private_by_default(server):
    assert socket_path(server.address).stat().st_mode & 0o777 == 0o600


def test_a_file_in_the_way_is_kept(tmp_path):
    (tmp_path / "notes").write_text("mine")
    assert "not a socket" in refusal_at(f"unix://{tmp_path}/notes")
    assert (tmp_path / "notes").read_text() == "mine"


def test_a_bad_path_is_explained_and_changes_nothing(tmp_path):
    os.umask(before := os.umask(0))
    assert "No such file" in refusal_at(f"unix:{tmp_path}/absent/s")
    assert "too long" in refusal_at(f"unix:{tmp_path}/{'s' * 120}")
    assert os.umask(before) == before
