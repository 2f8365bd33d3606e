"""Fixtures for empty ledgers of both kinds, and plain records to store in them."""

import sqlite3
from contextlib import closing
from datetime import timedelta
from decimal import Decimal

import psycopg
import pytest

from epsilond import Laplace
from epsilond.values.budgets import Amount, Charge, ChargePart
from epsilond_backends.ledgers.interface import Entry, Tally, Terms
from tests.support.postgres import Postgres

DATABASES = ["sqlite", "postgresql"]
ANSWER = b"\x00\xffa stored answer"


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=DATABASES)
def ledger_url(request):
    return new_ledger(request)


def new_ledger(request):
    """The URL of an empty ledger, for a fixture whose params are DATABASES."""
    if request.param == "sqlite":
        folder = request.getfixturevalue("tmp_path_factory").mktemp("ledger")
        return f"sqlite:///{folder}/ledger.db"
    return request.getfixturevalue("postgres").new_schema()


def connect(url):
    """Go behind the ledger's back."""
    if url.startswith("sqlite"):
        return sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)
    return psycopg.connect(url, autocommit=True)


def run_sql(url, statement):
    with closing(connect(url)) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def laplace(epsilon, **changes):
    return Laplace(epsilon=epsilon, **{"l0_sensitivity": 1, "linf_sensitivity": 1} | changes)


def epsilon(value):
    return Amount(epsilon=Decimal(value), delta=Decimal(0))


def terms(name="b"):
    return Terms(
        name=name, unit="person", allowance=epsilon(1), conversion_delta=None, per_window=False
    )


def entry(standing, request_id, windows=(), answer=ANSWER, keep=timedelta(hours=1)):
    """The entry that spends an epsilon of 1 more."""
    count = 1 + (standing.tally.charge_count if standing.tally else 0)
    before = {name: standing.windows.get(name, epsilon(0)).epsilon for name in windows}
    return Entry(
        charge=Charge(
            sequence=count,
            request_id=request_id,
            caller="alice",
            operation="test",
            parameters="none",
            windows=tuple(windows),
            parts=(ChargePart(mechanism="laplace", epsilon=Decimal(1)),),
            amount=epsilon(1),
            charged_at=standing.ledger_time,
        ),
        fingerprint="f",
        tally=Tally(charge_count=count, window_count=len(windows), spent=epsilon(count)),
        windows={name: epsilon(spent + 1) for name, spent in before.items()},
        answer=answer,
        answer_expires_at=standing.ledger_time + keep,
    )


def spend(ledger, request_id, windows=(), budget="b", **details):
    def decide(standing):
        return None if standing.claim else entry(standing, request_id, windows, **details)

    seen = ledger.read(budget, request_id=request_id, windows=windows)
    ledger.append(seen, request_id, windows, decide)
