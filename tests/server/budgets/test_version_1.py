"""Ledgers that version 1 wrote must go on working. The dumps are never to be edited or remade."""

import json
from contextlib import closing
from decimal import Decimal

import pytest

from epsilond import Client, errors
from tests.support import ledger_fixture
from tests.support.ledgers import connect, laplace


def test_its_totals_stand_and_its_answers_replay(ledger_url, request):
    database = ledger_url.partition(":")[0]
    if database == "postgresql":
        ledger_url = request.getfixturevalue("postgres").new_database()  # The dump names `public`.
    folder = ledger_fixture.FOLDER / "version_1"
    with closing(connect(ledger_url)) as connection:
        run = connection.executescript if database == "sqlite" else connection.execute
        run((folder / f"{database}.sql").read_text())
    answers = json.loads((folder / f"{database}.json").read_text())
    with Client.embedded(ledger=ledger_url) as dp:
        assert ledger_fixture.release_all(dp) == {
            request_id: answer | {"replayed": True} for request_id, answer in answers.items()
        }
        monthly, sales = dp.budgets.list()
        assert (str(sales.spent), sales.unit) == ("epsilon 0.9, delta 1e-7", "customer")
        assert (str(monthly.spent), monthly.charge_count) == ("rho 0.225, delta 0", 2)
        windows = dp.budgets.get("monthly").windows
        assert [window.spent.rho for window in windows] == [Decimal("0.225"), Decimal("0.1")]
        dp.noise.add_ints([5], laplace(0.1), budget="sales")
        with pytest.raises(errors.BudgetExhausted):
            dp.noise.add_ints([5], laplace(0.1), budget="sales")
        assert [charge.sequence for charge in dp.budgets.history("sales")] == [1, 2, 3, 4]
