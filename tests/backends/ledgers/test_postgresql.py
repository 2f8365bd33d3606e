import traceback
from contextlib import closing

import pytest

from epsilond import errors
from epsilond_backends.ledgers import sql
from epsilond_backends.ledgers.postgresql import PostgresqlLedger
from tests.support.ledgers import ANSWER, run_sql, spend, terms
from tests.support.postgres import PASSWORD
from tests.support.serving import until


@pytest.fixture
def ledger_url(postgres):
    return postgres.new_database()


def test_it_recovers_from_being_down_at_first_use_and_later(ledger, postgres, caplog):
    with postgres.stopped(), pytest.raises(errors.Unavailable):
        ledger.create(terms())
    ledger.create(terms())
    spend(ledger, "id")
    with postgres.stopped(), pytest.raises(errors.Unavailable):
        spend(ledger, "other")
    assert ledger.answer("b", "id") == ANSWER
    assert "Connection refused" in caplog.text
    assert PASSWORD not in caplog.text


def test_of_several_hosts_one_that_cannot_be_written_to_is_not_read(ledger, ledger_url, postgres):
    ledger.create(terms())
    host = f"127.0.0.1:{postgres.port}"
    with closing(PostgresqlLedger(ledger_url.replace(host, f"{host},{host}"))) as several:
        assert several.read("b").terms == terms()
        several.close()
        name = ledger_url.split("/")[-1]
        run_sql(ledger_url, f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        with pytest.raises(errors.Unavailable):
            several.read("b")


def test_a_frozen_database_times_out(ledger, postgres, monkeypatch):
    ledger.create(terms())
    with monkeypatch.context() as patch, postgres.frozen():
        patch.setattr(sql, "TIMEOUT_SECONDS", 0.2)
        with pytest.raises(errors.Unavailable):
            ledger.read("b")
    assert ledger.read("b").terms == terms()


def test_commits_wait_for_the_disk_whatever_the_default(ledger, ledger_url):
    run_sql(ledger_url, f"ALTER DATABASE {ledger_url.split('/')[-1]} SET synchronous_commit = off")
    with ledger._cursor() as cursor:
        assert cursor.execute("SHOW synchronous_commit").fetchall() == [("on",)]


def test_a_reload_of_the_configuration_does_not_make_commits_lazy(ledger, ledger_url):
    ledger.create(terms())
    try:
        run_sql(ledger_url, "ALTER SYSTEM SET synchronous_commit = off")
        run_sql(ledger_url, "SELECT pg_reload_conf()")
        until(lambda: run_sql(ledger_url, "SHOW synchronous_commit") == [("off",)])
        with ledger._cursor() as cursor:
            assert cursor.execute("SHOW synchronous_commit").fetchall() == [("on",)]
    finally:
        run_sql(ledger_url, "ALTER SYSTEM RESET synchronous_commit")
        run_sql(ledger_url, "SELECT pg_reload_conf()")


def test_a_charge_reads_no_more_rows_as_the_history_grows(ledger):
    def rows_read():
        with ledger._cursor() as cursor:
            cursor.execute("SELECT pg_stat_force_next_flush()")
            cursor.execute(
                "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables "
                "WHERE relname = 'epsilond_charges'"
            )
            return cursor.fetchone()[0]

    ledger.create(terms())
    for number in range(100):
        spend(ledger, str(number))
    assert 99 <= rows_read() <= 200


def test_a_wrong_password_is_not_shown(open_ledger, ledger_url, caplog):
    with pytest.raises(errors.Unavailable) as failure:
        open_ledger(ledger_url.replace(PASSWORD, "marked")).read("b")
    assert "authentication failed" in caplog.text
    assert "marked" not in caplog.text + str(failure.value)


@pytest.mark.parametrize("password", ["mar@ked", "mar/ked", "mar%ked"])
def test_an_unescaped_password_is_refused_and_not_shown(ledger_url, password):
    with pytest.raises(errors.InvalidArgument, match="percent-encoded") as failure:
        PostgresqlLedger(ledger_url.replace(PASSWORD, password))
    assert "ked" not in "".join(traceback.format_exception(failure.value))
