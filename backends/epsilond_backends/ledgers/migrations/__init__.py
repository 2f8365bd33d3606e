"""Brings a ledger's schema up to date. Alembic is slow to import, so it loads only to migrate."""

import threading
from pathlib import Path

from sqlalchemy import Connection, column, inspect, select, table

from epsilond.errors import FailedPrecondition

# Revisions are numbered from 1. A new one goes in versions/ and raises this number.
CURRENT_VERSION = 1
VERSION_TABLE = "epsilond_schema"
stored_version = select(table(VERSION_TABLE, column("version_num")))

# Alembic keeps the running migration in module globals.
_alembic_in_use = threading.Lock()


def unknown_version(version: object) -> FailedPrecondition:
    return FailedPrecondition(
        f"the ledger's schema is version {version}, and this epsilond works with version "
        f"{CURRENT_VERSION}; upgrade epsilond"
    )


def is_current(connection: Connection) -> bool:
    """Whether there is nothing to migrate. A schema from a later epsilond is refused."""
    if not inspect(connection).has_table(VERSION_TABLE):
        return False
    version = connection.scalar(stored_version)
    if version not in [str(known) for known in range(1, CURRENT_VERSION + 1)]:
        raise unknown_version(version)
    return bool(version == str(CURRENT_VERSION))


def upgrade(connection: Connection) -> None:
    """Migrate inside the caller's transaction, which must hold the lock on the schema."""
    if is_current(connection):
        return
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    with _alembic_in_use:
        command.upgrade(config, str(CURRENT_VERSION))
