"""Records the stage and the cost that an agent reports while it runs, from its progress file.

A reported cost is a running total, and the log keeps the highest for each session. So the file can be read again from
its beginning, by a worker that takes over, and no cost is counted twice. For the same reason, a file that the
program has written anew is simply read again.
"""

import codecs
import logging
import math
import os
import stat
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from ledgerwork.api.context import to_millionths
from ledgerwork.core.errors import InvalidValue, LedgerworkError
from ledgerwork.core.json_input import parse_json, short_integer
from ledgerwork.core.names import shorten, well_formed
from ledgerwork.workers.agents.json_lines import Lines, event_of
from ledgerwork.workers.agents.verdicts import cost_in

log = logging.getLogger("ledgerwork.worker")

PROGRESS_VARIABLE = "LEDGERWORK_PROGRESS_FILE"
COST = "cost"
TOKENS = ("input_tokens", "cached_input_tokens", "output_tokens")
_LINE_BYTES = 64 * 1024
# If more than this is waiting, only the end is read. It has the latest stage and the highest total.
_BACKLOG_BYTES = 1 << 20
# So many reports are recorded as they come. After those, the latest is recorded at this pace, which bounds the log.
_PROMPT_REPORTS, _PACE_SECONDS = 100, 2.0

Totals = dict[str, int]


class _Report(msgspec.Struct):
    stage: str | None = None
    fact: Any = None
    cost: float | None = None
    tokens: dict[str, Any] | None = None
    start: bool = False


def tokens_in(usage: object) -> Totals:
    given = usage if isinstance(usage, dict) else {}
    return {name: count for name in TOKENS if type(count := given.get(name)) is int and 0 <= count < 2**63}


def highest(one: Mapping[str, int], other: Mapping[str, int]) -> Totals:
    return {name: max(one.get(name, 0), other.get(name, 0)) for name in (*one, *other)}


def _open_warily(path: str, flags: int) -> int:
    """The program may have put a pipe or a link in the file's place."""
    return os.open(path, flags | os.O_NONBLOCK | os.O_NOFOLLOW)


class Pace:
    def __init__(self) -> None:
        self._count, self._last = 0, -math.inf

    def allows(self) -> bool:
        """Whether a report may be recorded now. If so, it is counted."""
        if self._count >= _PROMPT_REPORTS and time.monotonic() < self._last + _PACE_SECONDS:
            return False
        self._count, self._last = self._count + 1, time.monotonic()
        return True


class ProgressFile:
    def __init__(self, path: Path, progress: Callable[[str, object], object]) -> None:
        self.totals: Totals = {}  # as the program gives them
        self.start: Totals | None = None  # what a resumed session has brought with it, if it says
        self.problem: str | None = None  # with the first report that could not be used
        self._path, self._progress, self._offset = path, progress, 0
        self._lines, self._pace = Lines(_LINE_BYTES), Pace()
        self._held: _Report | None = None
        self._behind = b""  # the last bytes that were read. If they change, the file has been written anew.

    def read(self, *, is_last: bool = False) -> None:
        chunk = self._new_bytes()
        lines = [*self._lines.feed(chunk)]
        # A whole report need not wait for the end of its line, since the file may be written anew instead.
        if is_last or (chunk and event_of(self._lines.unfinished.removeprefix(codecs.BOM_UTF8))):
            lines += self._lines.feed(b"\n")
        for line in lines:
            if line is None or line.strip():
                try:
                    self._take(line)
                except (LedgerworkError, msgspec.ValidationError) as error:
                    self._note_problem(error)
                    if line and (cost := cost_in(line)) is not None:
                        self.totals = highest(self.totals, {COST: to_millionths(cost)})
                self._pass_on(must=False)
        self._pass_on(must=is_last)

    def _new_bytes(self) -> bytes:
        with suppress(OSError), open(self._path, "rb", opener=_open_warily) as file:
            status = os.fstat(file.fileno())
            if not (stat.S_ISREG(status.st_mode) and status.st_size):
                return b""
            if os.pread(file.fileno(), len(self._behind), self._offset - len(self._behind)) != self._behind:
                self._offset, self._behind, self._lines = 0, b"", Lines(_LINE_BYTES)
            start = max(self._offset, status.st_size - _BACKLOG_BYTES)
            file.seek(start)
            chunk, has_skipped = file.read(_BACKLOG_BYTES), start > self._offset
            self._offset = start + len(chunk)
            self._behind = (chunk if has_skipped else self._behind + chunk)[-_LINE_BYTES:]
            if has_skipped:
                self._lines, chunk = Lines(_LINE_BYTES), chunk.partition(b"\n")[2]
            return chunk
        return b""

    def _take(self, line: bytes | None) -> None:
        if line is None:
            raise InvalidValue(f"it is longer than {_LINE_BYTES:,} bytes.")
        report = msgspec.convert(parse_json(line, "it", read_int=short_integer), _Report)
        totals = tokens_in(report.tokens) | ({} if report.cost is None else {COST: to_millionths(report.cost)})
        self.totals = highest(self.totals, totals)
        if report.start:
            self.start = totals
        if report.stage:
            self._held = report

    def _pass_on(self, *, must: bool) -> None:
        if (report := self._held) and (must or self._pace.allows()):
            self._held = None
            try:
                self._progress(well_formed(report.stage or ""), report.fact)
            except LedgerworkError as error:
                self._note_problem(error)

    def _note_problem(self, error: Exception) -> None:
        if not self.problem:
            self.problem = well_formed(f"A line of the progress file was passed over: {shorten(str(error), 400)}")
            log.warning("A line of %s was passed over. The report of its session will say why.", self._path)
