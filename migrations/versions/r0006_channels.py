"""The facts of channels: decisions, acknowledgements, cards, progress and results."""

from alembic import op

revision = "0006"
down_revision = "0005"

_TABLE = """
CREATE TABLE channel_rows (
    run_id text COLLATE "C",
    fact text COLLATE "C",
    number integer,
    about text COLLATE "C",
    channel text NOT NULL,
    node text,
    path text,
    visit integer,
    state text NOT NULL,
    actor text,
    detail text,
    since timestamptz NOT NULL,
    at timestamptz NOT NULL,
    sent_at timestamptz,
    took_ms integer,
    stages integer NOT NULL,
    repeats integer NOT NULL,
    conversation text,
    thread text,
    ts text,
    delivery_id text,
    PRIMARY KEY (run_id, fact, number)
);
CREATE INDEX channel_rows_about ON channel_rows (about);
CREATE INDEX channel_rows_recent ON channel_rows (since);
CREATE INDEX channel_rows_thread ON channel_rows (conversation, thread) WHERE fact = 'card';
CREATE INDEX channel_rows_unsettled ON channel_rows (fact, at)
    WHERE state IN ('pending', 'unknown', 'failed', 'closing', 'left_open');

-- A quarantined or erased run cannot record that its card was closed. The record that did so stands in for it.
CREATE VIEW channel_facts AS
SELECT about AS run_id, channel, fact, node, path, visit, state, actor, detail, since, at, sent_at, took_ms, stages,
       repeats, conversation, thread, ts, delivery_id, run_id AS record_id, number
FROM channel_rows c
WHERE fact <> 'card' OR about <> run_id OR NOT EXISTS (
    SELECT FROM channel_rows o
    WHERE o.about = c.run_id AND o.run_id <> c.run_id AND o.fact = 'card'
      AND (o.conversation, o.ts) = (c.conversation, c.ts));
"""


def upgrade() -> None:
    op.get_bind().exec_driver_sql(_TABLE)
