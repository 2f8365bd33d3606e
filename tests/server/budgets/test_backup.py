"""The backup and restore commands of docs/ledger.md, run as they are written."""

import os
import subprocess

import pytest

from epsilond import Client
from tests.support import needs
from tests.support.ledgers import DATABASES, laplace

LINES = (needs.ROOT / "docs" / "ledger.md").read_text().splitlines()


@pytest.mark.system
@pytest.mark.parametrize("database", DATABASES)
def test_a_live_backup_restores_and_forgets_later_spending(database, tmp_path, request):
    path = os.environ["PATH"]
    if database == "sqlite":
        needs.program("sqlite3")
        url, marks = f"sqlite:///{tmp_path}/ledger.db", ('".backup', '".restore')
    else:
        postgres = request.getfixturevalue("postgres")
        url, marks = postgres.new_database(), ("pg_dump --", "pg_restore --")
        path = f"{postgres.program('pg_dump').parent}{os.pathsep}{path}"

    def run(mark):
        (command,) = (line for line in LINES if mark in line)
        environment = {"PATH": path, "EPSILOND_LEDGER": url}
        subprocess.run(command, shell=True, check=True, cwd=tmp_path, env=environment)

    def ask(dp, request_id):
        return dp.noise.add_floats([5], laplace(1), budget="b", request_id=request_id)

    with Client.embedded(ledger=url) as dp:
        dp.budgets.create("b", epsilon=2)
        before = ask(dp, "before")
        run(marks[0])
        ask(dp, "after")
    run(marks[1])
    with Client.embedded(ledger=url) as dp:
        assert ask(dp, "before").values == before.values
        assert not ask(dp, "after").replayed
