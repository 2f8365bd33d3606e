import itertools

import pytest

from epsilond import Client, EmbeddedServer
from tests.support.ledgers import DATABASES, new_ledger

_numbers = itertools.count()


@pytest.fixture(scope="session", params=DATABASES)
def shared_ledger(request):
    return new_ledger(request)


@pytest.fixture(scope="session")
def server(shared_ledger):
    """Stands in for the suite's shared server, so that each test runs on both databases."""
    with EmbeddedServer(ledger=shared_ledger) as running:
        yield running


@pytest.fixture(scope="session")
def dp(server):
    with Client(server.address) as client:
        yield client


@pytest.fixture
def new_budget(dp):
    return lambda **terms: dp.budgets.create(f"budget-{next(_numbers)}", **terms).name
