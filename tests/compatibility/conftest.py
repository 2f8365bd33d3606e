import pytest

from tests.compatibility import releases


@pytest.fixture(scope="session", params=releases.COMMITS)
def release(request, tmp_path_factory):
    return releases.unpack(request.param, tmp_path_factory.mktemp("release"))
