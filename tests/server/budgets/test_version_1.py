"""Ledgers that version 1 wrote must go on working. The dumps are never to be edited or remade."""

import json
from decimal import Decimal
from pathlib import Path

import pytest

from epsilond import Client, errors
from tests.compatibility import ledger_requests
from tests.support.ledger_fixture import as_replayed, restore, without_new_fields
from tests.support.ledgers import DATABASES, laplace

FOLDER = Path(__file__).parent / "version_1"


@pytest.mark.parametrize("database", DATABASES)
def test_its_totals_stand_and_its_answers_replay(database, request):
    answers = json.loads((FOLDER / f"{database}.json").read_text())
    with Client.embedded(ledger=restore(FOLDER / f"{database}.sql", request)) as dp:
        for request_id, recorded in answers.items():
            replayed = ledger_requests.answer(dp, request_id)
            assert without_new_fields(replayed, recorded) == as_replayed(recorded)
        monthly, sales = dp.budgets.list()
        assert (str(sales.spent), sales.unit) == ("epsilon 0.9, delta 1e-7", "customer")
        assert (str(monthly.spent), monthly.charge_count) == ("rho 0.225, delta 0", 2)
        windows = dp.budgets.get("monthly").windows
        assert [window.spent.rho for window in windows] == [Decimal("0.225"), Decimal("0.1")]
        dp.noise.add_ints([5], laplace(0.1), budget="sales")
        with pytest.raises(errors.BudgetExhausted):
            dp.noise.add_ints([5], laplace(0.1), budget="sales")
        assert [charge.sequence for charge in dp.budgets.history("sales")] == [1, 2, 3, 4]
