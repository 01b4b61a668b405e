"""The half of `Client` that deals with evidence, roles and the profile."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

from ledgerwork.core.errors import InvalidValue, StreamError
from ledgerwork.core.governance import MAX_SOURCE_BYTES, Profile, Sources, check_size
from ledgerwork.core.governance.sources import Source, storable_id
from ledgerwork.engine.engine import Engine
from ledgerwork.projections.governance import evidence
from ledgerwork.store.sessions import Session

T = TypeVar("T")


@dataclass(frozen=True)
class Ingested:
    stored: int
    known: int  # stored before, with the same id and the same bytes


class Governing:
    """Methods that write have committed when they return, with every table up to date."""

    _engine: Engine

    def ingest(self, sources: Sources) -> Ingested:
        """Keep the exact bytes of each source, whatever they are, and judge them, in one transaction.

        `sources` maps source ids to bytes, or is such pairs. One that is past the size limit raises
        `SourceTooLarge`, after all the others have been stored.
        """
        given = _checked(sources)
        fitting = [source for source in given if len(source.data) <= MAX_SOURCE_BYTES]
        stored = self._engine.transact(lambda tx: tx.ledger.ingest(fitting))
        for source in given:
            check_size(source.id, len(source.data))
        return Ingested(stored, len(given) - stored)

    def sources(self, prefix: str = "") -> list[Source]:
        """The stored (source id, bytes) whose ids start with `prefix`, oldest first. An id may repeat."""

        def listed(session: Session, survey: evidence.Survey) -> list[Source]:
            if prefix:
                return [stored.source for stored in evidence.under(session, storable_id(prefix))]
            losses: list[StreamError] = []
            return [stored.source for stored in evidence.scan(session, survey, losses)]

        return self._look(listed)

    def set_profile(self, profile: Profile) -> list[str]:
        """Judge everything by this profile from now on. Returns the work items whose judgment it changed."""
        if not isinstance(profile, Profile):
            raise InvalidValue(f"Give a Profile, such as Profile.load(path), not {type(profile).__name__}.")
        return sorted(work.id for _, work in self._engine.transact(lambda tx: tx.ledger.set_profile(profile)))

    def profile(self) -> Profile:
        """The profile that evidence is judged by now."""
        return self._engine.read(lambda session: evidence.survey(self._engine.loader(session)).profile)

    def _look(self, query: Callable[[Session, evidence.Survey], T]) -> T:
        """Read the tables at one moment, at which they are not stale."""

        def look(session: Session) -> list[T]:
            survey = evidence.survey(self._engine.loader(session))
            return [query(session, survey)] if survey.fresh else []

        while not (found := self._engine.read(look, snapshot=True)):
            self._engine.transact(lambda tx: tx.ledger.hold())
        return found[0]


def _checked(sources: Sources) -> list[Source]:
    def pairs() -> Iterator[Source]:
        for pair in sources.items() if isinstance(sources, Mapping) else sources:
            if not (isinstance(pair, tuple | list) and len(pair) == 2):
                raise InvalidValue(f"A source is a pair of an id and bytes, not {type(pair).__name__}.")
            if not isinstance(pair[1], bytes | bytearray | memoryview):
                raise InvalidValue(f"The source {pair[0]!r} must be bytes, not {type(pair[1]).__name__}.")
            yield Source(storable_id(pair[0]), bytes(pair[1]))

    if isinstance(sources, str | bytes) or not isinstance(sources, Iterable):
        raise InvalidValue("Give the sources as a mapping from source id to bytes, or as such pairs.")
    return list(pairs())
