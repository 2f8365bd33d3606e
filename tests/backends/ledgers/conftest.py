import pytest

from epsilond_backends.ledgers.postgresql import PostgresqlLedger
from epsilond_backends.ledgers.sqlite import SqliteLedger


@pytest.fixture
def open_ledger():
    """Opens ledgers by URL, as replicas would, and closes them afterwards."""
    opened = []

    def open_one(url):
        opened.append((SqliteLedger if url.startswith("sqlite") else PostgresqlLedger)(url))
        return opened[-1]

    yield open_one
    for ledger in opened:
        ledger.close()


@pytest.fixture
def ledger(open_ledger, ledger_url):
    return open_ledger(ledger_url)
