"""The shared ledger: one PostgreSQL database under any number of replicas."""

from epsilond_backends.ledgers.idioms import READ_COMMITTED, Idioms
from epsilond_backends.ledgers.sql import SqlLedger

_UNDEFINED_TABLE = "42P01"
_IDIOMS = Idioms(
    driver="postgresql+psycopg",
    engine_options={"use_native_hstore": False},
    begin=READ_COMMITTED,
    lock_schema=f"SELECT pg_advisory_xact_lock({int.from_bytes(b'epsilond')})",
    now="CAST(date_part('epoch', statement_timestamp()) * 1000 AS BIGINT)",
    is_in_windows="= ANY (ARRAY(SELECT json_array_elements_text(CAST(:windows AS json))))",
)


class PostgresqlLedger(SqlLedger):
    """A database that replicas share, at any libpq URL: `postgresql://` or `postgres://`."""

    def __init__(self, url: str) -> None:
        # Every server imports this module, and few need the driver.
        from epsilond_backends.ledgers.postgresql_connection import connector

        super().__init__(url, connect=connector(url), idioms=_IDIOMS)

    def _is_loss(self, fault: BaseException) -> bool:
        return getattr(fault, "sqlstate", None) == _UNDEFINED_TABLE
