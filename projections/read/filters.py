"""The values that listings can be filtered by, and the SQL of a filter."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

import msgspec

from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.events.streams import GRAPH, QUARANTINE, RUN
from ledgerwork.core.filters import Chosen, Wanted, parts, texts
from ledgerwork.core.graphs.model import OUTBOX, Graph
from ledgerwork.core.names import check_name, is_name
from ledgerwork.store import bulk
from ledgerwork.store.connections.session import Session

# A planner stores a graph for each run, so there may be any number. These only tell a typing error from a value that
# no run has yet.
_GRAPHS_READ = 200
_EXISTS = {
    "run": f"""EXISTS (SELECT FROM {{s}}.run_states r WHERE r.id = asked.id)
        OR EXISTS (SELECT FROM {{s}}.events WHERE stream IN ('{RUN}' || asked.id, '{QUARANTINE}{RUN}' || asked.id))""",
    "work item": """EXISTS (SELECT FROM {s}.work w WHERE w.id = asked.id)
        OR EXISTS (SELECT FROM {s}.run_states WHERE work_id = asked.id)""",
}


def conditions(equal: Mapping[str, object]) -> tuple[list[str], dict[str, object]]:
    """SQL and its parameters, for each column that is not None. A tuple stands for any of its values.

    A single value is compared with `=`, since only then does an index on it give the rows in order.
    """
    given = {column: value for column, value in equal.items() if value is not None}
    values = {c: (v[0] if len(v) == 1 else list(v)) if isinstance(v, tuple) else v for c, v in given.items()}
    return [f"{c} = ANY(%({c})s)" if isinstance(v, list) else f"{c} = %({c})s" for c, v in values.items()], values


def values_in_use(session: Session, column: str) -> list[str]:
    """Each value that some run has, by one probe of an index: run_states_of_workflow or run_states_failed_at."""
    query = f"""WITH RECURSIVE found (value) AS (
        SELECT min({column}) FROM {{s}}.run_states
        UNION ALL SELECT (SELECT min({column}) FROM {{s}}.run_states WHERE {column} > value)
        FROM found WHERE value IS NOT NULL
    ) SELECT value FROM found WHERE value <> '{OUTBOX}'"""
    return [value for (value,) in session.execute(query)]


def graphs(session: Session) -> list[Graph]:
    """Those that the workflows' names mean now, and those that were stored last. One that is damaged is left out."""
    query = f"""SELECT payload::text FROM {{s}}.events WHERE seq = 1 AND payload IS NOT NULL AND stream = ANY(ARRAY(
        SELECT '{GRAPH}' || version FROM {{s}}.workflows WHERE is_current UNION
        (SELECT stream FROM {{s}}.events WHERE stream > '{GRAPH}' AND stream < '{GRAPH}~'
         ORDER BY at DESC LIMIT {_GRAPHS_READ})))"""
    found = []
    for (encoded,) in session.execute(query):
        with suppress(msgspec.DecodeError):
            found.append(Graph.decode(encoded.encode()))
    return found


def choose_ids(session: Session, what: str, wanted: Wanted, kind: Literal["run", "work item"]) -> Chosen:
    """Ids are too many to compare with, so they count only as they are spelled. Indexes: the primary keys."""
    if wanted is None:
        return None
    given = texts(what, wanted)
    asked = {check_name(part, what) for text in given for part in parts(text)} | set(filter(is_name, given))
    query = f"SELECT id FROM unnest({bulk.TEXTS}) asked (id) WHERE {_EXISTS[kind]}"
    known = {id for (id,) in session.execute(query, texts=bulk.encode(list(asked)))}
    chosen = tuple(id for text in given for id in ([text] if text in known else parts(text)))
    for id in chosen:
        if id not in known:
            raise InvalidValue(f"{what}={id!r} is not known: there is no such {kind}. Letter case counts in an id.")
    return chosen
