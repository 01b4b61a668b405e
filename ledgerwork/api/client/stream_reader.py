"""A reader's place in a stream. It asks for a page only when the last is used up, so a slow reader holds nothing."""

from ledgerwork.api.client.questions import Chunks
from ledgerwork.api.client.watcher import Watcher
from ledgerwork.api.codecs import decoder
from ledgerwork.api.streams import Chunk
from ledgerwork.core import payloads
from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.names import check_name
from ledgerwork.store.chunks import CHUNKS_A_PAGE, ChunkPage, StoredChunk


class StreamReader:
    def __init__(self, watcher: Watcher, run_id: str, name: str, after: int | None) -> None:
        if after is not None and (type(after) is not int or not 0 <= after < 2**63):
            raise InvalidValue(f"after is the position of a chunk, which is a whole number, not {after!r}.")
        self.question = Chunks(run_id, check_name(name, "A stream's name"), after or 0)
        self.is_over = False
        self._watcher, self._hints, self._is_caught_up = watcher, 0, False

    def next_page(self, seconds: float | None) -> list[StoredChunk]:
        """Raises `TimeoutError`."""
        return self.take(self._watcher.wait(self.question, seconds, asked_at=self._last_asked_at()))

    async def next_page_async(self, seconds: float | None) -> list[StoredChunk]:
        return self.take(await self._watcher.wait_async(self.question, seconds, asked_at=self._last_asked_at()))

    def _last_asked_at(self) -> int | None:
        return self._hints if self._is_caught_up else None

    def take(self, answer: tuple[int, ChunkPage]) -> list[StoredChunk]:
        self._hints, page = answer
        self._is_caught_up = len(page.chunks) < CHUNKS_A_PAGE
        self.is_over = page.is_over and self._is_caught_up
        if page.chunks:
            self.question = Chunks(self.question.run_id, self.question.name, page.chunks[-1].position)
        return page.chunks


def as_chunk(stored: StoredChunk) -> Chunk:
    return Chunk(stored.position, stored.attempt, decoder.result(payloads.load(stored.value)), stored.node)
