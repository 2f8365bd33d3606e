"""What differs between SQLite and PostgreSQL."""

from collections.abc import Mapping
from dataclasses import dataclass

# In PostgreSQL, each statement must see what the last holder of a lock wrote.
READ_COMMITTED = "BEGIN ISOLATION LEVEL READ COMMITTED"


@dataclass(frozen=True, kw_only=True)
class Idioms:
    driver: str
    """SQLAlchemy's name for the database and its driver."""
    engine_options: Mapping[str, object]
    begin: str
    """Starts a transaction that will write."""
    lock_schema: str
    """Keeps other servers from migrating until the transaction ends."""
    now: str
    """Milliseconds since 1970, the same throughout a statement."""
    is_in_windows: str
    """An operator and its right side: membership of the JSON list `:windows`."""
