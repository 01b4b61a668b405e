"""Walking the whole log by stream, or any long list, in portions of bounded size."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from ledgerwork.core.events.streams import QUARANTINE, RUN
from ledgerwork.projections.write.rows import PARTS
from ledgerwork.store import log, snapshots
from ledgerwork.store.connections.database import Database
from ledgerwork.store.connections.session import Session
from ledgerwork.store.schema.rows import Row, RunRow

# Called with the number of events just done.
Progress = Callable[[int], object]

# A portion is held in memory whole, and `rebuild` holds its runs' locks, so it is kept small.
_STREAMS = 400
_EVENTS = 5000
_PAYLOAD_BYTES = 1024 * 1024  # as stored, which may be a hundredth of the size in memory
_AT_A_TIME = 2

P = TypeVar("P")
T = TypeVar("T")


def portions(database: Database) -> Iterator[dict[str, int]]:
    """Every stream in order of name, with its number of events."""
    after = ""
    while sizes := database.read(lambda session: log.stream_sizes(session, after, _STREAMS)):  # noqa: B023
        yield from cut(sizes)
        after = sizes[-1][0]


def overlapped(work: Callable[[P], T], items: Iterable[P]) -> Iterator[tuple[P, T]]:
    """Each item with its result, in order. Two run at a time, so that Postgres and Python work in parallel."""
    pending: deque[tuple[P, Future[T]]] = deque()
    with ThreadPoolExecutor(_AT_A_TIME, "ledgerwork-scan") as threads:
        for item in items:
            pending.append((item, threads.submit(work, item)))
            if len(pending) == _AT_A_TIME:
                first, result = pending.popleft()
                yield first, result.result()
        yield from ((item, result.result()) for item, result in pending)


def cut(sizes: Iterable[tuple[str, int, int]]) -> Iterator[dict[str, int]]:
    """Streams, each with its number of events and the size of its payloads, in portions."""
    portion: dict[str, int] = {}
    events = size = 0
    for stream, stream_events, stream_size in sizes:
        if events >= _EVENTS or size >= _PAYLOAD_BYTES or len(portion) == _STREAMS:
            yield portion
            portion, events, size = {}, 0, 0
        portion[stream] = stream_events
        events, size = events + stream_events, size + stream_size
    if portion:
        yield portion


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Like `itertools.batched`, which Python 3.11 lacks."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def runs_without_history(session: Session) -> list[str]:
    """Runs that the tables have rows for, and the log knows nothing of."""
    tables: tuple[type[Row], ...] = (RunRow, *PARTS, *snapshots.TABLES)
    projected = " UNION ".join(f"SELECT {each.primary_key[0]} FROM {{s}}.{each.table}" for each in tables)
    unknown = " AND ".join(
        f"NOT EXISTS (SELECT FROM {{s}}.events WHERE stream = '{prefix}' || p.id)" for prefix in (RUN, QUARANTINE + RUN)
    )
    query = f"SELECT id FROM ({projected}) p WHERE id <> '' AND {unknown} ORDER BY id"
    return [run_id for (run_id,) in session.execute(query)]


def acknowledged(session: Session) -> set[str]:
    """The quarantined streams that a person has dealt with."""
    query = "SELECT stream FROM {s}.quarantines WHERE acknowledged_at IS NOT NULL"
    return {stream for (stream,) in session.execute(query)}


def runs_with_work(session: Session, after: str) -> list[str]:
    """The next runs that have not ended, or still have something to undo or to deliver."""
    query = """SELECT id FROM {s}.run_states r WHERE id > %(after)s AND hash IS NOT NULL
        AND (finished_at IS NULL OR EXISTS (SELECT FROM {s}.queue WHERE run_id = r.id)) ORDER BY id LIMIT 100"""
    return [run_id for (run_id,) in session.execute(query, after=after)]
