"""Reads the JSON lines that programs write. The supervisor uses this, so it imports only the standard library."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

Event = dict[str, Any]

# A longer line is passed over. It is far more than any verdict takes.
LONGEST_EVENT_BYTES = 256 << 20


class Lines:
    """Splits a stream into its lines. One that is longer than `most` comes out as None."""

    def __init__(self, most: int) -> None:
        self._most, self._rest, self._is_long = most, bytearray(), False

    def feed(self, chunk: bytes) -> Iterator[bytes | None]:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            is_long = self._is_long or len(self._rest) + len(end) > self._most
            line = None if is_long else bytes(self._rest) + end
            self._rest, self._is_long = bytearray(), False
            yield line
        self._rest += rest
        if len(self._rest) > self._most:
            self._rest, self._is_long = bytearray(), True

    @property
    def unfinished(self) -> bytes:
        """The line that has begun, unless it is too long."""
        return b"" if self._is_long else bytes(self._rest)


def event_of(line: bytes | None) -> Event | None:
    if line and line.startswith(b"{"):
        with suppress(ValueError, RecursionError):
            event: Event = json.loads(line)
            return event
    return None


def events_in(lines: Lines, chunk: bytes) -> Iterator[Event]:
    return filter(None, map(event_of, lines.feed(chunk)))


def dig(value: object, *keys: str) -> Any:
    """The value under these keys, or None if the event has another shape."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
