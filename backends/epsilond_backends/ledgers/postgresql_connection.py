"""Connections to PostgreSQL that commit durably and never wait without end."""

from collections.abc import Callable
from typing import Any

import psycopg
from psycopg.abc import RV, PQGen
from psycopg.conninfo import conninfo_to_dict

from epsilond.errors import InvalidArgument
from epsilond_backends.ledgers import sql

_SESSION_SETTINGS = """
    SET default_transaction_isolation = 'read committed';
    SET statement_timeout = '{seconds}s';
    -- A replica that freezes while it holds a budget's lock must not stop the others for good.
    SET idle_in_transaction_session_timeout = '{seconds}s';
    -- Every statement looks up a key. A plan cached while the tables were tiny would scan them.
    SET enable_seqscan = off;
    SET enable_bitmapscan = off;
    SET jit = off;
    -- Planning a charge anew takes about as long as committing it.
    SET plan_cache_mode = force_generic_plan;
    -- Any other value already waits for the disk, and some also wait for a standby.
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off';
"""


class _ImpatientConnection(psycopg.Connection[Any]):
    """A frozen database enforces no timeout of its own, and its kernel keeps the socket alive."""

    def wait(self, gen: PQGen[RV], interval: float = 0.1, timeout: float | None = None) -> RV:
        try:
            return super().wait(gen, interval, timeout or 1.2 * sql.TIMEOUT_SECONDS)
        except psycopg.OperationalError:
            if self.info.transaction_status == psycopg.pq.TransactionStatus.ACTIVE:
                self.close()
            raise


def connector(url: str) -> Callable[[], psycopg.Connection[Any]]:
    defaults = {"connect_timeout": sql.TIMEOUT_SECONDS // 2, "application_name": "epsilond"}
    options: dict[str, Any] = defaults | _parse(url) | {"client_encoding": "utf8"}

    def connect() -> psycopg.Connection[Any]:
        connection = _ImpatientConnection.connect(autocommit=True, **options)
        connection.execute(_SESSION_SETTINGS.format(seconds=sql.TIMEOUT_SECONDS).encode())
        return connection

    return connect


def _parse(url: str) -> dict[str, Any]:
    refusal = InvalidArgument(
        "must be a URL like postgresql://user:password@host:5432/database, with any @, / or % "
        "in the password percent-encoded",
        field="ledger",
    )
    try:
        options = conninfo_to_dict(url)
    except psycopg.Error:
        raise refusal from None  # libpq's message quotes the URL.
    # A bare @ or / spills the password into these, and errors quote them.
    if any("@" in str(options.get(name)) for name in ("host", "port", "dbname")):
        raise refusal
    return options
