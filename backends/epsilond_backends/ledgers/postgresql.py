"""The shared ledger: one PostgreSQL database under any number of replicas."""

from epsilond_backends.ledgers.sql import SqlLedger


class PostgresqlLedger(SqlLedger):
    """Takes any libpq URL, such as `postgresql://user@host/database?sslmode=verify-full`."""

    def __init__(self, url: str) -> None:
        from sqlalchemy.dialects.postgresql import insert

        from epsilond_backends.ledgers.postgresql_connection import connector
        from epsilond_backends.ledgers.statements import Idioms

        idioms = Idioms(
            insert=insert,
            # Each statement must see what the last holder of the lock wrote.
            begin="BEGIN ISOLATION LEVEL READ COMMITTED",
            lock_schema=f"SELECT pg_advisory_xact_lock({int.from_bytes(b'epsilond')})",
            now="CAST(date_part('epoch', statement_timestamp()) * 1000 AS BIGINT)",
            is_in_windows="= ANY (ARRAY(SELECT json_array_elements_text(CAST(:windows AS json))))",
        )
        super().__init__(
            url,
            driver="postgresql+psycopg",
            connect=connector(url),
            idioms=idioms,
            use_native_hstore=False,
        )
