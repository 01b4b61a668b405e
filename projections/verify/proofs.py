"""Reading from the log what the checks of `core/proofs.py` need."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from ledgerwork.core.errors import StreamError
from ledgerwork.core.events import chain
from ledgerwork.core.events.control import ApprovalDecided
from ledgerwork.core.events.streams import DATABASE_ROLES, PROFILE, RUN
from ledgerwork.core.proofs import AuthorityHistory, Decisions
from ledgerwork.projections import evidence
from ledgerwork.store import log
from ledgerwork.store.connections.session import Session

_AUTHORITY_HEADS = f"""SELECT (SELECT hash FROM {{s}}.events WHERE stream = name ORDER BY seq DESC LIMIT 1)
    FROM unnest(ARRAY['{PROFILE}', '{DATABASE_ROLES}']) name"""
# It reads the whole log, as an audit does anyway.
_DECIDED_RUNS = f"""SELECT DISTINCT stream FROM {{s}}.events
    WHERE type = '{ApprovalDecided.type}' AND starts_with(stream, '{RUN}')"""


class Authorities:
    """Gives the history of keys and roles as a session sees it. It is read again only when it has grown."""

    def __init__(self) -> None:
        self._last: tuple[object, AuthorityHistory] | None = None

    def history(self, session: Session) -> AuthorityHistory:
        heads, last = session.execute(_AUTHORITY_HEADS), self._last
        if last is None or last[0] != heads:
            records = log.read(session, {PROFILE: 0, DATABASE_ROLES: 0})
            last = self._last = heads, AuthorityHistory(records.get(PROFILE, []), records.get(DATABASE_ROLES, []))
        return last[1]


def offering(stored: Iterable[evidence.Stored], decisions: Decisions) -> Iterator[evidence.Stored]:
    for each in stored:
        decisions.add(each.source, each.at)
        yield each


def wrong_decisions(session: Session, decisions: Decisions) -> Iterator[tuple[str, str]]:
    """The stream of each run with a decision that does not count, and why. Every source must have been offered."""
    for (stream,) in session.execute(_DECIDED_RUNS):
        with suppress(StreamError):  # the check of its stream reports it
            events = chain.verify(log.read(session, {stream: 0})[stream], chain.Head())
            for fault in decisions.faults(stream.removeprefix(RUN), enumerate(events, 1)):
                yield stream, fault
