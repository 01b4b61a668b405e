"""Which runs have been erased, for those who keep copies of their values outside the database."""

from collections.abc import Collection
from typing import NamedTuple

from ledgerwork.core.events.erasure import Erased
from ledgerwork.core.events.streams import RUN
from ledgerwork.store import bulk
from ledgerwork.store.sessions import Session

_RUNS_A_PAGE = 10_000


class Run(NamedTuple):
    id: str
    created_at: int


# The row of a quarantined run shows only what verifies, so for such a run the log is asked.
_ERASED = f"""
SELECT id, {bulk.from_instant("first.at")} FROM {{s}}.run_states, LATERAL (
    SELECT at FROM {{s}}.events WHERE stream = '{RUN}' || id ORDER BY seq LIMIT 1) first
WHERE id = ANY({bulk.TEXTS}) AND CASE WHEN hash IS NOT NULL THEN erased_at IS NOT NULL ELSE (
    SELECT true FROM {{s}}.events WHERE stream = '{RUN}' || id AND type = '{Erased.type}' LIMIT 1) END
"""


def among(session: Session, run_ids: Collection[str]) -> list[Run]:
    """Those of the runs that are erased. Indexes: the primary keys."""
    return [Run(*row) for row in session.execute(_ERASED, texts=bulk.encode(list(run_ids)))]


def page_of_all(session: Session, after: str) -> list[Run]:
    """The next runs by id, erased or not."""
    query = f"""SELECT id, {bulk.from_instant("created_at")} FROM {{s}}.run_states
        WHERE id > %(after)s ORDER BY id LIMIT {_RUNS_A_PAGE}"""
    return [Run(*row) for row in session.execute(query, after=after)]
