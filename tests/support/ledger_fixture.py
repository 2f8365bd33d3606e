"""Dumps a small ledger of the current schema: `python -m tests.support.ledger_fixture`.

Run it once for each new version. Later code is tested against the dumps.
"""

import json
import re
import subprocess
import tempfile
from contextlib import closing

from epsilond import Client, Gaussian, events
from epsilond_backends.ledgers.migrations import CURRENT_VERSION
from epsilond_server.cli.output import plain
from tests.support.ledgers import connect, laplace
from tests.support.needs import ROOT
from tests.support.postgres import Postgres

FOLDER = ROOT / "tests" / "server" / "budgets"
_NINETY_YEARS = 90 * 365 * 86_400


def release_all(dp):
    """Each answer, as JSON, by its request id."""
    noise, gaussian = dp.noise, Gaussian(rho=0.1, l0_sensitivity=1, linf_sensitivity=1)
    releases = {
        "ints": lambda **id: noise.add_ints([5, 2**62], laplace(0.1), budget="sales", **id),
        "floats": lambda **id: noise.add_floats([0.5], laplace(0.3), budget="sales", **id),
        "histogram": lambda **id: noise.release_histogram(
            ["é", "rare"], [900, 1], laplace(0.5), threshold_delta=1e-7, budget="sales", **id
        ),
        "windows": lambda **id: noise.add_floats(
            [5], gaussian, budget="monthly", windows=["01", "02"], **id
        ),
        "plan": lambda **id: dp.budgets.charge_plan(
            "monthly", events.Repeated(events.Gaussian(20), 100), windows=["01"], **id
        ),
    }
    return {name: plain(release(request_id=name)) for name, release in releases.items()}


def _fill(url):
    with Client.embedded(ledger=url, keep_answers_seconds=_NINETY_YEARS) as dp:
        dp.budgets.create("sales", epsilon=1, delta=1e-6, unit="customer")
        dp.budgets.create("monthly", rho=0.5, per_window=True)
        return release_all(dp)


def _sqlite():
    with tempfile.TemporaryDirectory() as folder:
        answers = _fill(url := f"sqlite:///{folder}/ledger.db")
        with closing(connect(url)) as connection:
            return answers, "\n".join(connection.iterdump())


def _postgresql():
    with Postgres() as postgres:
        answers = _fill(url := postgres.new_database())
        command = [postgres.program("pg_dump"), "--inserts", "--no-owner", url]
        dump = subprocess.check_output(command, text=True)
    # Comments, and commands that only psql understands.
    return answers, re.sub(r"(?m)^(--.*|\\.*|)\n", "", dump).strip()


if __name__ == "__main__":
    (target := FOLDER / f"version_{CURRENT_VERSION}").mkdir()
    for database, (answers, dump) in {"sqlite": _sqlite(), "postgresql": _postgresql()}.items():
        (target / f"{database}.json").write_text(json.dumps(answers, indent=2) + "\n")
        (target / f"{database}.sql").write_text(dump + "\n")
