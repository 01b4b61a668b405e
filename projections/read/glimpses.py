"""A run of any size, read a bounded part at a time. Every query stays within the run's own range of a primary key.

Values are cut in the database, and come as JSON text.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from ledgerwork.core import payloads
from ledgerwork.core.errors import NotFound
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.events.streams import RUN
from ledgerwork.core.graphs.nodes import MAP_SUFFIX
from ledgerwork.store import bulk
from ledgerwork.store.connections.session import Session

WHOLE = 2**30
SHORT = 2000  # characters


class Excerpt(NamedTuple):
    text: str
    length: int  # of all of it

    @property
    def cut(self) -> bool:
        return self.length > len(self.text)


def cut(column: str) -> str:
    """Two columns, for `excerpt`. The query takes the parameter `longest`."""
    return f"left({column}::text, %(longest)s::int), length({column}::text)"


def excerpt(text: str | None, length: int) -> Excerpt | None:
    return None if text is None else Excerpt(text, length)


def gist(column: str) -> str:
    """An error in a line."""
    kind = f"nullif(nullif(left({column}->>'type', 80), 'LedgerworkError'), 'Fail')"
    return f"nullif(concat_ws(': ', {kind}, left({column}->>'message', 400)), '')"


@dataclass(frozen=True)
class Focus:
    """The part of a run that is looked at: a node as people see it, and an item or round with all within it."""

    run_id: str
    node: str | None = None
    path: str | None = None

    def holds(self, node: str = "node", path: str = "path") -> str:
        of_node = f" AND {node} IN (%(node)s, %(node)s || '{MAP_SUFFIX}')" if self.node else ""
        return "true" + of_node + (f" AND starts_with({path} || '/', %(path)s || '/')" if self.path else "")


@dataclass(frozen=True)
class Entry:
    """An event as it is stored. It may be forged, so its fields may be anything."""

    seq: int
    at: datetime
    type: str
    actor: str
    stored_data: str
    refs: str
    hash: str
    erased: bool
    payload: Excerpt | None

    @property
    def data(self) -> dict[str, Any]:
        data = payloads.decode(self.stored_data)
        return data if isinstance(data, dict) else {}


class Window(NamedTuple):
    """Some of a run's events, and where the windows before and after them end."""

    seqs: list[int]
    earlier: int | None
    later: int | None


_EVENTS = f"{{s}}.events WHERE stream = '{RUN}' || %(run_id)s"


def length(session: Session, run_id: str) -> int:
    return int(session.execute(f"SELECT coalesce(max(seq), 0) FROM {_EVENTS}", run_id=run_id)[0][0])


def window(session: Session, focus: Focus, end: int, size: int, types: Collection[str] | None = None) -> Window:
    """The events that lead up to `end`. If those are fewer than `size`, the following ones make up the number."""
    wanted = focus.holds("data->>'node'", "(data->>'path')") + (f" AND type = ANY({bulk.TEXTS})" if types else "")
    before, after = (
        [
            seq
            for (seq,) in session.execute(
                f"SELECT seq FROM {_EVENTS} AND {wanted} AND seq {side} LIMIT {2 * size}",
                texts=bulk.encode(list(types or ())),
                end=end,
                **vars(focus),
            )
        ]
        for side in ("<= %(end)s ORDER BY seq DESC", "> %(end)s ORDER BY seq")
    )
    near = [*reversed(before[:size]), *after]
    return Window(near[:size], next(iter(before[size:]), None), max(near[size : 2 * size], default=None))


def entries(session: Session, run_id: str, seqs: Sequence[int], longest: int = SHORT) -> list[Entry]:
    """A typed payload is read whole, and is cut once it is in its JSON form."""
    rows = session.execute(
        f"""SELECT seq, at, type, actor, data::text, refs::text, encode(hash, 'hex'), erased_digest IS NOT NULL,
            {cut("payload")}, CASE WHEN %(longest)s > 0 AND strpos(payload::text, %(tag)s) > 0 THEN payload::text END
            FROM {_EVENTS} AND seq = ANY(%(seqs)s::int[]) ORDER BY seq""",
        run_id=run_id,
        seqs=list(seqs),
        longest=longest,
        tag=payloads.TAGGED,
    )
    return [Entry(*row[:-3], payload=_payload(*row[-3:], longest=longest)) for row in rows]  # type: ignore[misc]


def _payload(beginning: str | None, length: int, typed: str | None, longest: int) -> Excerpt | None:
    if typed is None:
        return excerpt(beginning, length)
    shown = payloads.masked(typed.encode()).decode()
    return Excerpt(shown[:longest], len(shown))


def value(session: Session, run_id: str, seq: int) -> Any:
    """An event's payload whole, secrets included: to hand on, and never to show."""
    rows = session.execute(f"SELECT payload::text FROM {_EVENTS} AND seq = %(seq)s", run_id=run_id, seq=seq)
    if not rows or rows[0][0] is None:
        raise NotFound(f"Run {run_id!r} has no event {seq} with a value. It may have been erased.")
    return payloads.load(rows[0][0])


def last(session: Session, run_id: str, types: Collection[str], step: StepId | None, longest: int) -> Entry | None:
    """The latest event of these types, about this step if one is given."""
    place = "data->>'node', coalesce(data->>'path', ''), coalesce(data->>'visit', '1'), coalesce(data->>'role', 'step')"
    about = f"({place}) = (%(node)s, %(path)s, %(visit)s::text, %(role)s)" if step else "true"
    found = session.execute(
        f"SELECT seq FROM {_EVENTS} AND type = ANY({bulk.TEXTS}) AND {about} ORDER BY seq DESC LIMIT 1",
        run_id=run_id,
        texts=bulk.encode(list(types)),
        **(step._asdict() if step else {}),
    )
    return entries(session, run_id, found[0], longest)[0] if found else None


class Tally(NamedTuple):
    """Of a node's steps at one depth: how many have each status at their latest visit."""

    statuses: Counter[str]
    visits: int


def tallies(session: Session, run_id: str) -> dict[tuple[str, int], Tally]:
    rows = session.execute(
        """SELECT node, cardinality(string_to_array(path, '/')), status, count(*), max(visit) FROM (
            SELECT DISTINCT ON (node, path) node, path, visit,
                   CASE WHEN degraded THEN 'degraded' ELSE status END AS status
            FROM {s}.steps WHERE run_id = %(run_id)s ORDER BY node DESC, path DESC, visit DESC) latest
        GROUP BY 1, 2, 3""",
        run_id=run_id,
    )
    found: dict[tuple[str, int], Tally] = {}
    for node, depth, status, steps, visits in rows:
        known = found.get((node, depth), Tally(Counter(), 1))
        found[node, depth] = Tally(known.statuses + Counter({status: steps}), max(visits, known.visits))
    return found
