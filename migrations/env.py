"""Alembic's entry point. `runner.migrate` passes it a connection that is already in a locked transaction."""

from alembic import context

context.configure(**context.config.attributes)
context.run_migrations()
