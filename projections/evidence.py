"""Reading the stored sources and the profile from the log, and telling whether the tables reflect them."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

from ledgerwork.core.errors import BrokenStream, NewerStream, StreamError
from ledgerwork.core.events import chain
from ledgerwork.core.events.catalog import StreamQuarantined
from ledgerwork.core.events.proofs import Proof, proof_in
from ledgerwork.core.events.streams import PROFILE, QUARANTINE, SOURCE
from ledgerwork.core.governance import READER_VERSION, BadJson, BadObject, Profile, Record, builtin_profile
from ledgerwork.core.governance.acts import Places, is_borrowed
from ledgerwork.core.governance.canonical import byte_digest, object_digests, parse
from ledgerwork.core.governance.nodes import Node, admit
from ledgerwork.core.governance.schema import check_shape
from ledgerwork.core.governance.sources import Source, source_number, source_stream
from ledgerwork.core.replay import missing_graph, replay
from ledgerwork.projections.loader import Loader
from ledgerwork.store import bulk, log
from ledgerwork.store.connections.session import Session
from ledgerwork.store.schema.rows import SourceRow

# Sources are read a page at a time. Most are under a kilobyte; a page of large ones is cut short.
_PAGE_SOURCES = 2000
_PAGE_BYTES = 32 * 1024 * 1024

_NUMBERED = f"stream >= '{source_stream(0)}' AND stream < '{SOURCE}:'"
QUARANTINED = f"stream >= '{QUARANTINE}{source_stream(0)}' AND stream < '{QUARANTINE}{SOURCE}:'"
_SIZES = f"""SELECT stream, coalesce(octet_length(payload::text), 0) FROM {{s}}.events
    WHERE {_NUMBERED} AND stream > %(after)s ORDER BY stream LIMIT {_PAGE_SOURCES}"""
_ANY_NOT_THE_OWNERS = f"""SELECT 1 FROM {{s}}.events, json_array_elements(
        CASE WHEN json_typeof(refs) = 'array' THEN refs END) ref
    WHERE {_NUMBERED} AND ref->>'relation' = 'proved_by' AND NOT starts_with(ref->>'target', 'owner/') LIMIT 1"""
_FILLED = ", ".join(
    f"(SELECT {column} FROM {{s}}.{table} ORDER BY {column} LIMIT 1) IS NOT NULL"
    for table, column in (("objects", "digest"), ("object_keys", "key"), ("work", "id"))
)
_SURVEY = f"""
SELECT greatest((SELECT max(stream) FROM {{s}}.events WHERE {_NUMBERED}),
                (SELECT substr(max(stream), {len(QUARANTINE) + 1}) FROM {{s}}.events WHERE {QUARANTINED})),
       (SELECT identity FROM {{s}}.founder),
       profile_digest, reader_version, last_source, has_objects,
       (SELECT max(number) FROM {{s}}.sources) IS NOT NULL, {_FILLED}
FROM (SELECT) one LEFT JOIN {{s}}.reading ON true
"""
built_in = lru_cache(maxsize=8)(builtin_profile)


class Survey(NamedTuple):
    profile: Profile
    on_record: bool  # if not, it is the built-in one, which the first write stores
    last_source: int
    has_objects: bool
    fresh: bool  # the tables are a reading of every source, by this profile and this Reader
    cut_short: bool = False  # the tables have seen a source that the log no longer has


def survey(loader: Loader) -> Survey:
    """Raises `StreamError` if the profile's stream cannot be believed."""
    stored: Profile | None = loader.state(PROFILE)
    last, founder, digest, reader, seen, has_objects, has_sources, *filled = loader.session.execute(_SURVEY)[0]
    profile, last_source = stored or built_in(founder), source_number(last or "") or 0
    if digest is None:
        return Survey(profile, bool(stored), last_source, False, fresh=not (last_source or any(filled)))
    if reader.isdigit() and int(reader) > int(READER_VERSION):
        raise NewerStream("A later release has judged the evidence. Upgrade Ledgerwork.", PROFILE)
    current = (digest, reader, seen) == (profile.digest, READER_VERSION, last_source)
    emptied = has_objects and not (has_sources and all(filled))
    return Survey(profile, bool(stored), last_source, has_objects, current and not emptied, seen > last_source)


class Stored(NamedTuple):
    number: int
    at: int
    source: Source
    actor: str
    proof: Proof | None

    @property
    def row(self) -> SourceRow:
        id, data = self.source
        return SourceRow(number=self.number, id=id, digest=byte_digest(data), size=len(data), at=self.at)


def scan(session: Session, survey: Survey, losses: list[StreamError]) -> Iterator[Stored]:
    """Each sound, proved source that the owner has not quarantined, oldest first. `losses` gets new damage."""
    on_record = quarantined(session)
    found: list[StreamError] = []
    after, expected, places = "", 1, Places(survey.profile)
    has_others = session.execute(_ANY_NOT_THE_OWNERS)  # if not, no source needs to be parsed twice
    while sizes := session.execute(_SIZES, after=after):
        numbers, total = [], 0
        for after, size in sizes:
            if (number := source_number(after)) and number >= expected:
                found += _deleted(expected, number)
                numbers += [] if on_record.get(after) else [number]
                expected = number + 1
            if (total := total + size) > _PAGE_BYTES:
                break
        loaded = load(session, numbers, found)
        yield from _proved(loaded, places, survey.profile, found) if has_others else loaded
    found += _deleted(max(expected, survey.last_source + 1), survey.last_source + 1 + survey.cut_short)
    losses += [loss for loss in found if loss.stream not in on_record]


def quarantined(session: Session) -> dict[str, bool]:
    """The sources that are in quarantine, and for each, whether it is left out even if it verifies."""
    query = f"""SELECT stream, bool_or(type = '{StreamQuarantined.type}' AND data->>'advisory' IS DISTINCT FROM 'true')
        FROM {{s}}.events WHERE {QUARANTINED} GROUP BY stream"""
    return {stream.removeprefix(QUARANTINE): is_out for stream, is_out in session.execute(query)}


def listing(stored: Iterable[Stored], rows: list[SourceRow]) -> Iterator[Source]:
    """The sources, one at a time, while their rows for `sources` are gathered."""
    for each in stored:
        rows.append(each.row)
        yield each.source


def _deleted(first: int, end: int) -> list[StreamError]:
    if first >= end:
        return []
    more = f", and so have the {end - first - 1:,} after it" if end - first > 1 else ""
    return [BrokenStream(f"{source_stream(first)} has been deleted{more}.", source_stream(first))]


def load(session: Session, numbers: Collection[int], losses: list[StreamError]) -> Iterator[Stored]:
    yield from verified(log.read(session, dict.fromkeys(map(source_stream, numbers), 0)), losses)


def verified(streams: Mapping[str, list[chain.Record]], losses: list[StreamError]) -> Iterator[Stored]:
    """The sources that these streams hold. Those that do not verify are added to `losses`."""
    for stream, records in streams.items():
        found = replay(stream, records, _no_graph)
        if isinstance(found.error, NewerStream):
            raise found.error
        if found.error:
            losses.append(found.error)
        else:
            first = records[0]
            yield Stored(int(stream.removeprefix(SOURCE)), first.at, found.state, first.actor, proof_in(first))


def _proved(stored: Iterable[Stored], places: Places, profile: Profile, losses: list[StreamError]) -> Iterator[Stored]:
    """Postgres has checked each source's proof. Whether that covers the object inside depends on the profile."""
    for each in stored:
        node, stream = admit(*each.source, profile), source_stream(each.number)
        if not isinstance(node, Node):
            yield each
        elif is_borrowed(node, each.actor, each.proof, profile):
            said = f"{stream} holds a {node.type} of {node.creator!r}, and nothing proves that it came from them."
            losses.append(BrokenStream(said, stream))
        elif objection := places.objection(node, each.actor, each.proof):
            losses.append(BrokenStream(f"{stream} is not proved: {objection}.", stream))
        else:
            places.add(node)
            yield each


def _no_graph(digest: str) -> NoReturn:
    raise missing_graph(digest)


def known(session: Session, sources: Collection[tuple[str, str]]) -> set[tuple[str, str]]:
    """Which of these (source id, digest of its bytes) are stored. Index: sources_by_id."""
    query = """SELECT r->>0, r->>1 FROM jsonb_array_elements($rows) r,
        LATERAL (SELECT FROM {s}.sources WHERE id = r->>0 AND digest = r->>1 LIMIT 1) found"""
    return {(id, digest) for id, digest in session.execute(bulk.bind(query), rows=bulk.encode(list(sources)))}


def documents(session: Session, records: Collection[Record]) -> dict[str, dict[str, Any]]:
    """The whole objects behind these records, by digest. Index: sources_by_id."""
    query = f"SELECT number FROM {{s}}.sources WHERE id = ANY({bulk.TEXTS})"
    numbers = session.execute(query, texts=bulk.encode([record.source_ids[0] for record in records]))
    return documents_in(load(session, [number for (number,) in numbers], []), records)


def documents_in(sources: Iterable[Stored], records: Collection[Record]) -> dict[str, dict[str, Any]]:
    """Those of the records' objects that these sources hold, by digest."""
    wanted, found = {record.node.digest for record in records}, {}
    for stored in sources:
        with suppress(BadJson, BadObject):  # other bytes may have come under the same source id
            check_shape(document := parse(stored.source.data))
            if (digest := object_digests(document)[1]) in wanted:
                found[digest] = document
    return found


def under(session: Session, prefix: str) -> Iterator[Stored]:
    """All that was stored under ids that start with `prefix`, oldest first. Index: sources_by_id."""
    query = "SELECT number FROM {s}.sources WHERE starts_with(id, %(prefix)s::text) ORDER BY number"
    return load(session, [number for (number,) in session.execute(query, prefix=prefix)], [])
