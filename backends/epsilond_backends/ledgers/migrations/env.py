"""Alembic runs this file, on the connection that `upgrade` hands it."""

from alembic import context

from epsilond_backends.ledgers.migrations import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
