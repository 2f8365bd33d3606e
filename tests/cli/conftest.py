import json

import pytest

from tests.support.orders import EXACT, ORDERS


@pytest.fixture
def save(tmp_path):
    def write(content=ORDERS, name="orders.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.fixture
def figures(cli):
    def run(*arguments, input=None):
        result = cli("aggregate", *EXACT, *arguments, "--json", input=input)
        assert result.exit_code == 0, result.stderr
        return {
            "/".join(group["key"].values()): [
                group["users"]["value"],
                round(group["sum"]["value"], 3),
            ]
            for group in json.loads(result.stdout)["groups"]
        }

    return run


@pytest.fixture
def refusal(cli):
    """The message of a command that must refuse, and show neither a table nor the cell 4242."""

    def run(*arguments):
        result = cli("aggregate", *EXACT, *arguments)
        assert (result.exit_code, result.stdout) == (2, "")
        assert "4242" not in result.stderr
        return result.stderr

    return run
