"""Budgets, charges with their answers, and windows. A released migration never changes."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "epsilond_budgets",
        sa.Column("name", sa.Text, primary_key=True),
        *_required(sa.Text, "unit", "allowance"),
        sa.Column("conversion_delta", sa.Text),
        sa.Column("per_window", sa.Boolean, nullable=False),
        *_required(sa.BigInteger, "created_at"),
    )
    op.create_table(
        "epsilond_charges",
        sa.Column("budget", sa.Text, sa.ForeignKey("epsilond_budgets.name"), primary_key=True),
        sa.Column("sequence", sa.BigInteger, primary_key=True),
        *_required(sa.Text, "request_id", "caller", "fingerprint", "tally", "amount"),
        *_required(sa.BigInteger, "charged_at"),
        *_required(sa.Text, "operation", "parameters", "windows", "parts"),
        sa.Column("answer_expires_at", sa.BigInteger),
        sa.Column("answer", sa.LargeBinary),
        sa.UniqueConstraint("request_id", "budget", name="epsilond_charges_request"),
    )
    has_answer = sa.text("answer_expires_at IS NOT NULL")
    op.create_index(
        "epsilond_charges_expiry",
        "epsilond_charges",
        ["answer_expires_at"],
        sqlite_where=has_answer,
        postgresql_where=has_answer,
    )
    op.create_table(
        "epsilond_windows",
        sa.Column("budget", sa.Text, sa.ForeignKey("epsilond_budgets.name"), primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        *_required(sa.Text, "total"),
    )
    if op.get_bind().dialect.name == "postgresql":
        # Noise does not compress, and trying would be done under the budget's lock.
        op.execute("ALTER TABLE epsilond_charges ALTER COLUMN answer SET STORAGE EXTERNAL")


def _required(kind: type[sa.Text | sa.BigInteger], *names: str) -> list[sa.Column[object]]:
    return [sa.Column(name, kind, nullable=False) for name in names]
