"""Keyset paging. A cursor is the key of a page's last row, so a page costs the same wherever it lies, and
rows that come or go meanwhile make no other row appear twice or not at all.
"""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Generic, TypeVar

import msgspec

from ledgerwork.core.errors import InvalidValue

T = TypeVar("T")

# The parts of a key, as far as Postgres takes them.
Text = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00]*\Z")]
Number = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
Instant = Annotated[datetime, msgspec.Meta(tz=True)]


@dataclass(frozen=True)
class Page(Generic[T]):
    """Pass `next` as `after` for the following page. It is null on the last one."""

    items: list[T]
    next: str | None


def page(
    fetch: Callable[[Any, int], list[T]], key: Callable[[T], object], shape: Any, after: str | None, limit: int
) -> Page[T]:
    """`fetch` is given a key of that shape, or None, and how many rows to read after it."""
    rows = fetch(None if after is None else unpack(after, shape, "after"), limit + 1)
    return Page(rows[:limit], pack(key(rows[limit - 1])) if len(rows) > limit else None)


def page_of(items: Iterable[T], key: Callable[[T], Any], shape: Any, after: str | None, limit: int) -> Page[T]:
    """For a list that is read whole in any case."""

    def fetch(last: Any, count: int) -> list[T]:
        return sorted((item for item in items if last is None or key(item) > last), key=key)[:count]

    return page(fetch, key, shape, after, limit)


def pack(key: object) -> str:
    return urlsafe_b64encode(msgspec.json.encode(key)).decode().rstrip("=")


def unpack(text: str, shape: Any, what: str) -> Any:
    try:
        return msgspec.json.decode(urlsafe_b64decode(text + "=="), type=shape)
    except (ValueError, msgspec.DecodeError):
        raise InvalidValue(f"`{what}` is not one that was given out. Pass it on unchanged.") from None
