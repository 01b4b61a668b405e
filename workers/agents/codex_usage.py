"""Adds up the tokens of a Codex session, from the files in which Codex saves it.

Codex saves each thread in a file of its own, in a folder for the day on which the thread began. A subagent is another
thread, whose first line names the session. The totals that Codex keeps leave out its subagents, and lag until an
answer's commands have returned. So we add up the record that it writes as each answer arrives.

This runs in the supervisor, and so imports only the standard library.
"""

import os
import stat
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ledgerwork.workers.agents.json_lines import LONGEST_EVENT_BYTES, Event, Lines, dig, events_in

_SEARCH_SECONDS = 0.5
_CHUNK_BYTES = 1 << 16


class _Thread:
    def __init__(self, path: Path) -> None:
        self.path, self._offset, self._lines = path, 0, Lines(LONGEST_EVENT_BYTES)

    def new_events(self) -> Iterator[Event]:
        while chunk := self._next_chunk():
            self._offset += len(chunk)
            yield from events_in(self._lines, chunk)

    def _next_chunk(self) -> bytes:
        """A sandboxed program can write here, and may have put a pipe or a link in the file's place."""
        with suppress(OSError), os.fdopen(os.open(self.path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)) as file:
            if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                return os.pread(file.fileno(), _CHUNK_BYTES, self._offset)
        return b""

    def has_id(self, thread: object) -> bool:
        return self.path.stem.endswith(f"-{thread}")


class Usage:
    def __init__(self, sessions: Path) -> None:
        self._sessions, self._search_at = sessions, 0.0
        self._threads: list[_Thread] = []  # the session's own comes first
        self._seen: set[Path] = set()
        self._answers: Counter[str] = Counter()
        self._kept: Counter[str] = Counter()  # Codex's own totals, for a version that keeps no record of each answer

    def read(self, session: str, *, is_last: bool = False) -> dict[str, int]:
        """All that the session and its subagents have used, since the session first began."""
        if is_last or time.monotonic() >= self._search_at:
            self._search_at = time.monotonic() + _SEARCH_SECONDS
            with suppress(OSError):
                self._search(session)
        for thread in self._threads:
            for event in thread.new_events():
                # A subagent may begin with a copy of its parent's history, which has been counted.
                if event.get("type") == "token_usage_record" and thread.has_id(dig(event, "payload", "thread_id")):
                    self._answers += _counts(dig(event, "payload", "usage"))
                elif thread is self._threads[0]:
                    self._kept |= _counts(dig(event, "payload", "info", "total_token_usage"))
        return dict(self._answers | self._kept)

    def _search(self, session: str) -> None:
        if not self._threads:
            saved = map(_Thread, self._sessions.glob("*/*/*/rollout-*.jsonl"))
            if not (own := next((thread for thread in saved if thread.has_id(session)), None)):
                return
            self._threads, self._seen = [own], {own.path}
        days = (day for day in self._sessions.glob("*/*/*") if day >= self._threads[0].path.parent)
        for path in {path for day in days for path in day.glob("rollout-*.jsonl")} - self._seen:
            if first := next(_Thread(path).new_events(), None):
                self._seen.add(path)
                self._threads += [_Thread(path)] if dig(first, "payload", "session_id") == session else []


def _counts(usage: object) -> Counter[str]:
    given = usage if isinstance(usage, dict) else {}
    return Counter({name: count for name, count in given.items() if type(count) is int and count > 0})
