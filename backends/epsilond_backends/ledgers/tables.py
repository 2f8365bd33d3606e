"""The current schema. A change to it needs a migration."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ForeignKey,
    Index,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    text,
)

# Amounts are JSON objects of decimal strings, as SQLite has no exact number type. Times are
# milliseconds since 1970 by the database's clock.
metadata = MetaData()

budgets = Table(
    "epsilond_budgets",
    metadata,
    Column("name", Text, primary_key=True),
    Column("unit", Text, nullable=False),
    Column("allowance", Text, nullable=False),
    Column("conversion_delta", Text),
    Column("per_window", Boolean, nullable=False),
    Column("created_at", BigInteger, nullable=False),
)

# Each row carries the budget's totals after it, so the last row is the budget's state, and one
# insert commits the charge, the totals and the answer together.
charges = Table(
    "epsilond_charges",
    metadata,
    Column("budget", Text, ForeignKey(budgets.c.name), primary_key=True),
    Column("sequence", BigInteger, primary_key=True),
    Column("request_id", Text, nullable=False),
    Column("caller", Text, nullable=False),
    Column("fingerprint", Text, nullable=False),
    Column("tally", Text, nullable=False),
    Column("amount", Text, nullable=False),
    Column("charged_at", BigInteger, nullable=False),
    Column("operation", Text, nullable=False),
    Column("parameters", Text, nullable=False),
    Column("windows", Text, nullable=False),
    Column("parts", Text, nullable=False),
    Column("answer_expires_at", BigInteger),
    # Last, so that SQLite reaches the other columns without reading it.
    Column("answer", LargeBinary),
    UniqueConstraint("request_id", "budget", name="epsilond_charges_request"),
    Index(
        "epsilond_charges_expiry",
        "answer_expires_at",
        sqlite_where=text("answer_expires_at IS NOT NULL"),
        postgresql_where=text("answer_expires_at IS NOT NULL"),
    ),
)

windows = Table(
    "epsilond_windows",
    metadata,
    Column("budget", Text, ForeignKey(budgets.c.name), primary_key=True),
    Column("name", Text, primary_key=True),
    Column("total", Text, nullable=False),
)
