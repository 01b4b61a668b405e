"""Tell the planner that a run has few rows in each table.

When one huge run has most of a table, `ANALYZE` concludes that every run does. A query over many runs,
ours or a user's, would then read the whole table once for each.
"""

from alembic import op

revision = "0008"
down_revision = "0007"

_PARTS = (
    "step_states",
    "attempt_states",
    "effects",
    "deliveries",
    "run_inbox",
    "channel_rows",
    "queue",
    "turns",
    "rated_starts",
)


def upgrade() -> None:
    for table, column in [("events", "stream"), *((part, "run_id") for part in _PARTS)]:
        op.execute(f"ALTER TABLE {table} ALTER {column} SET (n_distinct = -0.1)")  # ten rows to a value
