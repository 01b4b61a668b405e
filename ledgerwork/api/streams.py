"""`ctx.stream(name)`: the end of a stream that steps write to, and `Chunk`, which its readers get."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ledgerwork.api import codecs
from ledgerwork.core.size_limits import Limits

# A reader fetches a few hundred chunks at a time.
MOST_CHUNK_BYTES = 64 * 1024
DEFAULT_TTL = "24h"
_LIMITS = replace(Limits(), payload_bytes=MOST_CHUNK_BYTES)


@dataclass(frozen=True)
class Chunk:
    """If a node's `attempt` rises, its earlier chunks were cut short, and it is writing anew."""

    position: int
    attempt: int
    value: Any
    node: str


class Stream:
    __slots__ = ("_write",)

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write

    def write(self, chunk: object) -> None:
        """Add a text or any other value. It needs no `await`, and is stored before the step's result is."""
        self._write(encode_chunk(chunk))


def encode_chunk(chunk: object) -> bytes:
    return codecs.ANY.encode(chunk, "chunk", _LIMITS)
