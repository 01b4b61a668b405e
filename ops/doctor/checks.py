"""The result of a check. A problem puts runs at risk or holds them up; a note is worth knowing."""

from dataclasses import dataclass
from typing import Literal

MOST_NAMED = 5


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "note", "problem"]
    detail: str
    fix: str | None = None


def some(items: list[str]) -> str:
    more = len(items) - MOST_NAMED
    return ", ".join(items[:MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
