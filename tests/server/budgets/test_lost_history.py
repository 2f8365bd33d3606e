"""A store that is swapped or rolled back under a running server stops its budgets."""

import os
import shutil
import sqlite3
from contextlib import closing, contextmanager

import pytest

from epsilond import Client, errors
from tests.support import plugins
from tests.support.ledgers import connect, laplace, run_sql
from tests.support.needs import ROOT
from tests.support.serving import ANY_PORT, Server

pytestmark = pytest.mark.system

LAST_CHARGES = "DELETE FROM epsilond_charges WHERE sequence > 1"


def release(dp, request_id=None, **spend):
    spend = {"budget": "b", "request_id": request_id} | spend
    return dp.noise.add_ints([5], laplace(0.25), **spend)


@contextmanager
def serving(ledger, **settings):
    with (
        Server(ledger=ledger, metrics_listen=ANY_PORT, **settings) as server,
        Client(server.address, retry_seconds=0) as dp,
    ):
        dp.budgets.create("b", epsilon=1, exist_ok=True)
        dp.budgets.create("other", epsilon=1, exist_ok=True)
        yield server, dp


def assert_stopped(server, dp, first_call, cause):
    assert server.metric("epsilond_ledger_history_lost") == 0
    for call in (
        first_call,
        lambda: release(dp),
        lambda: release(dp, "first"),
        lambda: release(dp, budget="other"),
        lambda: dp.budgets.get("b"),
        lambda: dp.budgets.preview("b", laplace(1)),
        lambda: dp.budgets.list_charges("b"),
        lambda: dp.budgets.create("new", epsilon=1),
        dp.budgets.list,
    ):
        with pytest.raises(errors.FailedPrecondition, match="replaced or rolled back"):
            call()
    (alarm,) = (record for record in server.records() if record["level"] == "ERROR")
    assert cause in alarm["message"]
    assert server.metric("epsilond_ledger_history_lost") == 1
    assert len(dp.noise.add_ints([5], laplace(1)).values) == 1


def copy_database(source, target):
    """What the sqlite3 command's .backup and .restore do."""
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


def replaced(path, backup):
    os.replace(backup, path.resolve())


def deleted(path, _):
    path.resolve().unlink()


def folder_renamed(path, _):
    folder = path.resolve().parent
    folder.rename(folder.with_name("moved"))


def link_repointed(path, backup):
    path.unlink()
    path.symlink_to(backup)


def log_deleted(path, _):
    os.unlink(f"{path.resolve()}-wal")


def log_emptied(path, _):
    os.truncate(f"{path.resolve()}-wal", 0)


def index_deleted(path, _):
    os.unlink(f"{path.resolve()}-shm")


def restored(path, backup):
    copy_database(backup, path)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "real" / "ledger.db").touch()
    (tmp_path / "link.db").symlink_to(tmp_path / "real" / "ledger.db")
    return tmp_path / "link.db"


@pytest.mark.parametrize(
    ("mishap", "cause"),
    [
        (replaced, "link.db' was replaced"),
        (deleted, "link.db' was moved or deleted"),
        (folder_renamed, "link.db' was moved or deleted"),
        (link_repointed, "link.db' was replaced"),
        (log_deleted, "ledger.db-wal' was moved or deleted"),
        (log_emptied, "gone or damaged"),
        (index_deleted, "ledger.db-shm' was moved or deleted"),
        (restored, "by charge 2, and now has spent epsilon 0.25"),
    ],
)
def test_a_swapped_sqlite_file(path, tmp_path, mishap, cause):
    with serving(f"sqlite:///{path}") as (server, dp):
        release(dp, "first")
        copy_database(path, tmp_path / "backup.db")
        release(dp)
        mishap(path, tmp_path / "backup.db")
        assert_stopped(server, dp, lambda: release(dp), cause)


def test_a_sqlite_file_overwritten_in_place(path, tmp_path):
    url = f"sqlite:///{path}"
    with serving(url) as (server, dp):
        release(dp, "first")
        copy_database(path, tmp_path / "backup.db")
        release(dp)
        run_sql(url, "PRAGMA wal_checkpoint(TRUNCATE)")
        dp.budgets.get("b")  # The server now has the pages in its cache.
        shutil.copyfile(tmp_path / "backup.db", path)
        assert_stopped(server, dp, lambda: release(dp), "by charge 2, and now has")


@pytest.mark.parametrize(
    "first_call", [release, lambda dp: dp.budgets.get("b")], ids=["add", "get"]
)
def test_deleted_charges(ledger_url, first_call):
    with serving(ledger_url) as (server, dp):
        for request_id in ("first", "second", "third"):
            release(dp, request_id)
        run_sql(ledger_url, LAST_CHARGES)
        assert_stopped(server, dp, lambda: first_call(dp), "had spent epsilon 0.75")
        assert run_sql(ledger_url, "SELECT count(*) FROM epsilond_charges") == [(1,)]


def test_the_refusal_outlasts_a_repair_and_ends_with_a_restart(ledger_url):
    with serving(ledger_url) as (server, dp):
        release(dp, "first")
        release(dp)
        run_sql(ledger_url, "CREATE TABLE kept AS SELECT * FROM epsilond_charges")
        run_sql(ledger_url, LAST_CHARGES)
        with pytest.raises(errors.FailedPrecondition):
            release(dp)
        run_sql(ledger_url, "INSERT INTO epsilond_charges SELECT * FROM kept WHERE sequence > 1")
        with pytest.raises(errors.FailedPrecondition):
            release(dp)
        assert "the budget 'b' had spent epsilon 0.5, delta 0 by charge 2" in server.log()
    with serving(ledger_url) as (_, dp):
        release(dp)
        assert dp.budgets.get("b").spent.epsilon == 0.75


@pytest.mark.parametrize("creator", ["the same server", "another server"])
def test_a_budget_deleted_and_created_again(ledger_url, creator):
    with serving(ledger_url) as (server, dp):
        release(dp, "first")
        run_sql(ledger_url, "DELETE FROM epsilond_charges")
        run_sql(ledger_url, "DELETE FROM epsilond_budgets WHERE name = 'b'")
        if creator == "the same server":
            assert_stopped(server, dp, lambda: dp.budgets.create("b", epsilon=1), "'b' is gone")
        else:
            with serving(ledger_url):
                assert_stopped(server, dp, lambda: release(dp), "now has spent epsilon 0,")


def test_window_totals_rolled_back(ledger_url):
    with serving(ledger_url) as (server, dp):
        dp.budgets.create("monthly", epsilon=1, per_window=True)
        spend = {"budget": "monthly", "windows": ["jan"]}
        release(dp, **spend)
        release(dp, **spend)
        run_sql(ledger_url, "UPDATE epsilond_windows SET total = replace(total, '0.5', '0.25')")
        assert_stopped(server, dp, lambda: release(dp, **spend), "in the window 'jan'")


def test_dropped_tables(ledger_url):
    with serving(ledger_url) as (server, dp), closing(connect(ledger_url)) as connection:
        release(dp, "first")
        if ledger_url.startswith("sqlite"):
            connection.execute("DROP TABLE epsilond_charges")
        else:
            (schema,) = connection.execute("SELECT current_schema()").fetchone()
            connection.execute(f"DROP SCHEMA {schema} CASCADE")
        assert_stopped(server, dp, lambda: release(dp), "tables are gone")


def test_a_restore_that_another_replica_has_covered_up(ledger_url):
    with serving(ledger_url) as (server, dp):
        release(dp, "first")
        release(dp, "second")
        run_sql(ledger_url, LAST_CHARGES)
        with serving(ledger_url) as (_, replica):
            release(replica, "second")  # Its retry, which draws fresh noise.
        assert_stopped(server, dp, lambda: release(dp), "charge 2 of the budget 'b'")


def test_a_server_that_only_read_the_budget_notices_too(ledger_url):
    with serving(ledger_url) as (server, dp), serving(ledger_url) as (_, replica):
        release(replica, "first")
        release(replica)
        dp.budgets.list()
        run_sql(ledger_url, LAST_CHARGES)
        assert_stopped(server, dp, lambda: release(dp), "had spent epsilon 0.5")


def test_a_plugin_that_knows_nothing_of_this_is_covered(tmp_path):
    entry = {"plain": "tests.support.plain_ledger:PlainLedger"}
    plugins.declare(tmp_path / "plugins", {"epsilond.ledgers": entry})
    variables = {"PYTHONPATH": f"{tmp_path}/plugins{os.pathsep}{ROOT}"}
    store = tmp_path / "store"
    with serving(f"plain://{store}", variables=variables) as (server, dp):
        release(dp, "first")
        backup = store.read_bytes()
        release(dp, "second")
        store.write_bytes(backup)
        with serving(f"plain://{store}", variables=variables) as (_, replica):
            release(replica, "another")
        assert_stopped(server, dp, lambda: release(dp), "charge 2 of the budget 'b'")
