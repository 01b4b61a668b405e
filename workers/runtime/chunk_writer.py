"""Stores what a worker's steps write to streams, many chunks to a statement.

A thread sends each chunk as soon as it can. The coordinator sends any that are left before it commits the result of
their attempt, so a reader that sees the run's end has seen them all.
"""

import logging
import secrets
import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress

from ledgerwork.core.errors import DatabaseUnavailable, LedgerworkError
from ledgerwork.store import chunks
from ledgerwork.store.chunks import NewChunk
from ledgerwork.store.connections.database import Database
from ledgerwork.workers.runtime.jobs import Finished, Job, Written

log = logging.getLogger("ledgerwork.worker")

# After a statement, the thread pauses this long for each chunk in it. So a lone stream is not delayed, and many streams
# share few commits.
_PAUSE_SECONDS_A_CHUNK, _LONGEST_PAUSE_SECONDS = 0.00025, 0.1
_RETRY_SECONDS = 0.1
_BYTES_A_STATEMENT = 1024 * 1024
_OVERHEAD_BYTES = 300  # what a chunk takes besides its value
# With more than the first waiting, a step sends chunks itself. With more than the second, it gets an error.
_BUSY_BYTES, _MOST_BYTES = 8 * 1024 * 1024, 64 * 1024 * 1024
_POLLS_A_SWEEP = 10


class ChunkWriter:
    def __init__(self, database: Database, poll: float) -> None:
        self._database, self._sweep_pause = database, poll * _POLLS_A_SWEEP
        self._waiting: deque[NewChunk] = deque()
        self._added = self._sent = self._bytes = 0
        self._first_token = secrets.randbits(62)
        self._adding, self._sending = threading.Lock(), threading.Lock()
        self._has_more, self._stopping = threading.Event(), threading.Event()
        self._sweep_at = time.monotonic() + self._sweep_pause

    def add(self, job: Job, chunk: Written) -> None:
        """From any thread. It waits only if the steps write faster than the database."""
        if self._bytes > _BUSY_BYTES and not self._send_up_to(self._sent + 1) and self._bytes > _MOST_BYTES:
            raise DatabaseUnavailable(f"The database does not answer, and {_MOST_BYTES:,} bytes of chunks are waiting.")
        expires_at, value = time.time_ns() // 1000 + chunk.ttl_ms * 1000, chunk.payload.decode()
        with self._adding:
            if not self._added:
                threading.Thread(target=self._run, name="ledgerwork-chunks", daemon=True).start()
            job.last_chunk = self._added = self._added + 1
            self._bytes += len(value) + _OVERHEAD_BYTES
            token, place = self._first_token + self._added, (job.step.id, job.attempt.seq)
            self._waiting.append(
                NewChunk(job.state.id, chunk.stream, chunk.node, chunk.attempt, value, expires_at, token, *place)
            )
        if not self._has_more.is_set():
            self._has_more.set()

    def catch_up(self, finished: Iterable[Finished]) -> bool:
        """Store all that these attempts have written. False, after a pause, if the database did not answer."""
        if self._sent == self._added or self._send_up_to(max((job.last_chunk for job, _ in finished), default=0)):
            return True
        time.sleep(_RETRY_SECONDS)
        return False

    def sweep(self, now: float) -> None:
        """Delete some expired chunks, if it is time."""
        if now >= self._sweep_at:
            self._sweep_at = now + self._sweep_pause
            with suppress(LedgerworkError), self._database.session() as session:
                if chunks.delete_expired(session) == chunks.CHUNKS_A_SWEEP:
                    self._sweep_at = now + _RETRY_SECONDS

    def stop(self) -> None:
        self._stopping.set()
        self._has_more.set()

    def _run(self) -> None:
        while self._has_more.wait() and not self._stopping.is_set():
            self._has_more.clear()
            count = (last := self._added) - self._sent
            if self._send_up_to(last):
                self._stopping.wait(min(count * _PAUSE_SECONDS_A_CHUNK, _LONGEST_PAUSE_SECONDS))
            else:
                self._stopping.wait(_RETRY_SECONDS)
                self._has_more.set()
        self._database.close()

    def _send_up_to(self, number: int) -> bool:
        while self._sent < number:
            with self._sending:
                if self._sent < number and not self._send_some():
                    return False
        return True

    def _send_some(self) -> bool:
        batch, size = list[NewChunk](), 0
        with self._adding:
            while self._waiting and size < _BYTES_A_STATEMENT:
                batch.append(chunk := self._waiting.popleft())
                size += len(chunk.value) + _OVERHEAD_BYTES
        try:
            with self._database.session() as session:
                chunks.append(session, batch)
        except DatabaseUnavailable:
            with self._adding:
                self._waiting.extendleft(reversed(batch))
            return False
        except LedgerworkError as error:  # trying again would only hold the runs up
            log.error("%s chunks are lost. %s", len(batch), error)
        with self._adding:
            self._sent, self._bytes = self._sent + len(batch), self._bytes - size
        return True
