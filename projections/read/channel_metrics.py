"""How well each channel serves people. The first three queries cover the last hour, by channel_rows_recent."""

from collections.abc import Sequence
from typing import Any

from ledgerwork.store.connections.session import Session

Rows = Sequence[Sequence[Any]]

_RECENT = "since > now() - interval '1 hour'"
# A message that is on its way is not missing yet.
_OVERDUE = "at < now() - interval '5 minutes'"
QUANTILES = (0.5, 0.99, 1.0)
_FRACTIONS = f"ARRAY{list(QUANTILES)}::float8[]"


def acknowledgements(session: Session) -> Rows:
    """(channel, seconds at each quantile, how many were late or unknown, repeats dropped)"""
    return session.execute(f"""
        SELECT channel, percentile_disc({_FRACTIONS}) WITHIN GROUP (ORDER BY took_ms / 1000.0::float8),
               count(*) FILTER (WHERE state = 'late' OR (state = 'unknown' AND at < now() - interval '10 seconds')),
               sum(repeats)
        FROM {{s}}.channel_rows WHERE fact = 'acknowledgement' AND {_RECENT} GROUP BY channel""")


def stages(session: Session) -> Rows:
    """(channel, the share that were delivered, repeats dropped)"""
    return session.execute(f"""
        SELECT channel,
               coalesce(sum(stages) FILTER (WHERE state = 'delivered'), 0)::float8
                   / sum(stages) FILTER (WHERE state <> 'pending' OR {_OVERDUE}),
               sum(repeats)
        FROM {{s}}.channel_rows WHERE fact = 'progress' AND {_RECENT} GROUP BY channel""")


def waits(session: Session) -> Rows:
    """(channel, seconds to a run's first progress at each quantile, the longest silence), of runs that began.

    A silence lasts from the start or from a message to the next message, or until now if the run goes on.
    """
    return session.execute(f"""
        SELECT channel, percentile_disc({_FRACTIONS}) WITHIN GROUP (ORDER BY first), max(silence)
        FROM (SELECT DISTINCT channel, run_id FROM {{s}}.channel_rows
              WHERE fact = 'card' AND node IS NULL AND about = run_id AND {_RECENT}) c
        JOIN {{s}}.run_states r ON r.id = c.run_id, LATERAL (
            SELECT extract(epoch FROM min(moment) FILTER (WHERE fact = 'progress') - r.created_at)::float8 AS first,
                   extract(epoch FROM max(moment - earlier))::float8 AS silence
            FROM (SELECT fact, moment, lag(moment, 1, r.created_at) OVER (ORDER BY moment) AS earlier FROM (
                SELECT fact, sent_at AS moment FROM {{s}}.channel_rows WHERE run_id = r.id AND sent_at IS NOT NULL
                UNION ALL SELECT NULL, now() WHERE r.finished_at IS NULL) messages) gaps
        ) measured GROUP BY channel""")


def unfinished(session: Session) -> Rows:
    """(channel, results never delivered, cards left open), of any age. Index: channel_rows_unsettled."""
    return session.execute(f"""
        SELECT channel, count(*) FILTER (WHERE fact = 'result'), count(*) FILTER (WHERE fact = 'card') FROM (
            SELECT channel, fact FROM {{s}}.channel_facts c
            WHERE state IN ('pending', 'unknown', 'failed', 'closing', 'left_open') AND (
                (fact = 'result' AND (state <> 'pending' OR {_OVERDUE}))
                OR (fact = 'card' AND (state IN ('left_open', 'unknown') OR (state = 'closing' AND {_OVERDUE}))))
            UNION ALL
            SELECT channel, fact FROM {{s}}.quarantines q
            JOIN {{s}}.channel_facts c ON c.record_id = substr(q.stream, 5)
            WHERE starts_with(q.stream, 'run/') AND fact = 'card' AND state = 'open'
        ) found GROUP BY channel""")
