"""The ledgers that each release wrote, opened by today's code."""

import json

import pytest

from epsilond import Client, errors
from tests.compatibility import ledger_requests
from tests.compatibility.releases import COMMITS, RECORDS, python
from tests.support.ledger_fixture import as_replayed, restore, without_new_fields
from tests.support.ledgers import DATABASES, laplace

DUMPS = [RECORDS / version / f"{database}.sql" for version in COMMITS for database in DATABASES]


def recorded(dump):
    return json.loads(dump.with_suffix(".json").read_text())


def label(dump):
    return f"{dump.parent.name}-{dump.stem}"


@pytest.fixture(scope="module")
def opened(request):
    """Gives a client of a server on the dump. Its tests share it, so they must charge nothing."""
    clients = {}

    def client_of(dump):
        if dump not in clients:
            clients[dump] = Client.embedded(ledger=restore(dump, request))
        return clients[dump]

    yield client_of
    for client in clients.values():
        client.close()


@pytest.mark.parametrize(
    ("dump", "request_id"),
    [
        pytest.param(dump, request_id, id=f"{label(dump)}-{request_id}")
        for dump in DUMPS
        for request_id in recorded(dump)["answers"]
    ],
)
def test_a_stored_id_replays_its_answer(dump, request_id, opened):
    first = recorded(dump)["answers"][request_id]
    again = ledger_requests.answer(opened(dump), request_id)
    assert without_new_fields(again, first) == as_replayed(first)


@pytest.mark.parametrize("dump", DUMPS, ids=label)
def test_totals_and_history_stand(dump, opened):
    accounts = recorded(dump)["accounts"]
    assert without_new_fields(ledger_requests.accounts(opened(dump)), accounts) == accounts


@pytest.mark.parametrize("dump", DUMPS, ids=label)
@pytest.mark.parametrize(
    ("stored", "other"),
    [
        ("table-text", "table-weights"),
        ("keys", "keys-laplace"),
        ("plan-gaussian", "plan-mixture"),
        ("csv-public", "csv-key-file"),
    ],
)
def test_a_stored_id_is_refused_for_another_request(dump, stored, other, opened, capsys):
    with pytest.raises((errors.RequestIdReused, AssertionError)) as refusal:
        ledger_requests.REQUESTS[other](opened(dump), stored)
    assert refusal.type is errors.RequestIdReused or "request_id" in capsys.readouterr().err


@pytest.mark.system
@pytest.mark.parametrize("dump", DUMPS, ids=label)
def test_spending_goes_on_from_the_old_total(dump, request):
    url = restore(dump, request)
    with Client.embedded(ledger=url) as dp:
        dp.noise.add_ints([5], laplace(0.1), budget="sales")
        with pytest.raises(errors.BudgetExhausted):
            dp.noise.add_ints([5], laplace(0.1), budget="sales")
        assert [charge.sequence for charge in dp.budgets.history("sales")] == [1, 2, 3, 4]
    # With no address, a command opens the ledger that this variable names.
    assert "sales" in python("-m", "epsilond", "budget", "list", EPSILOND_LEDGER=url)
