"""The harness's streams."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

from ledgerwork.core.events.streams import RUN
from ledgerwork.store.chunks import CHUNKS_A_PAGE, ChunkPage, Cursor, StoredChunk
from ledgerwork.testing.memory import Memory
from ledgerwork.workers.runtime.jobs import Job, Written


class MemoryChunks:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._streams = defaultdict[tuple[str, str], list[tuple[int, StoredChunk]]](list)  # each with its expiry

    def add(self, job: Job, chunk: Written) -> None:
        with self._memory.lock:
            if not job.abandoned:
                stream = self._streams[job.state.id, chunk.stream]
                stored = StoredChunk(len(stream) + 1, chunk.node, chunk.attempt, chunk.payload.decode())
                stream.append((self._memory.now + chunk.ttl_ms * 1000, stored))

    def pages(self, cursors: Sequence[Cursor]) -> dict[Cursor, ChunkPage]:
        pages = {}
        for cursor in cursors:
            stream, is_over = self._streams[cursor[:2]], bool(self._memory.state(RUN + cursor.run_id).finished)
            later = map(stream.__getitem__, range(cursor.after, len(stream)))
            found = [*islice((chunk for expiry, chunk in later if expiry > self._memory.now), CHUNKS_A_PAGE)]
            if found or is_over:
                pages[cursor] = ChunkPage(found, is_over, is_erased=False)
        return pages
