"""How sources and profiles are stored in the event log.

Each source is a stream of one event, numbered without gaps. So storing a source loads no others, a deletion shows as a
gap, and the last number tells whether the tables are up to date.
"""

import re
from base64 import b64decode, b64encode
from hashlib import sha256
from typing import NamedTuple

import msgspec

from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.events.governance import ProfileSet, SourceStored
from ledgerwork.core.events.model import Event, ImpossibleEvent
from ledgerwork.core.events.streams import SOURCE
from ledgerwork.core.governance.canonical import byte_digest
from ledgerwork.core.governance.profile import Profile, ProfileError
from ledgerwork.core.governance.schema import MAX_NAME_LENGTH

_UNSTORABLE = re.compile(r"[\x00\ud800-\udfff]")


class Source(NamedTuple):
    id: str
    data: bytes


def source_stream(number: int) -> str:
    return f"{SOURCE}{number:012d}"


def source_number(stream: str) -> int | None:
    digits = stream.removeprefix(SOURCE)
    return int(digits) if re.fullmatch(r"[0-9]{12}", digits) and digits != stream else None


def storable_id(source_id: object) -> str:
    """The id in a form that Postgres can index. Any text is accepted, since it may be a file's name."""
    if not isinstance(source_id, str):
        raise InvalidValue(f"A source's id must be text, not {type(source_id).__name__}.")
    return shortened(_UNSTORABLE.sub(lambda found: ascii(found[0])[1:-1], source_id))


def shortened(name: str, longest: int = MAX_NAME_LENGTH) -> str:
    """The name, or if it is too long, its start and a digest of all of it."""
    return name if len(name) <= longest else f"{name[: longest - 33]}~{sha256(name.encode()).hexdigest()[:32]}"


def pack(source: Source) -> tuple[SourceStored, bytes]:
    facts = (source.id, byte_digest(source.data), len(source.data))
    try:
        return SourceStored(*facts, "utf-8"), msgspec.json.encode(source.data.decode())
    except UnicodeDecodeError:
        return SourceStored(*facts, "base64"), b'"' + b64encode(source.data) + b'"'


def fold_source(before: Source | None, event: Event) -> Source:
    fact = event.data
    if not (before is None and isinstance(fact, SourceStored) and event.payload):
        raise ImpossibleEvent("a source is stored once")
    text = msgspec.json.decode(event.payload, type=str)
    try:
        data = text.encode() if fact.encoding == "utf-8" else b64decode(text)
    except ValueError:
        data = None
    if not (data is not None and byte_digest(data) == fact.digest):
        raise ImpossibleEvent("a source has the digest that it is stored with")
    return Source(fact.source_id, data)


def fold_profile(_: Profile | None, event: Event) -> Profile:
    if not (isinstance(event.data, ProfileSet) and event.payload):
        raise ImpossibleEvent
    try:
        return Profile.from_json(event.payload)
    except ProfileError as error:
        raise ImpossibleEvent(str(error)) from None
