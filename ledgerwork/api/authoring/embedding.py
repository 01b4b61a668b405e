"""The types of `app.worker()`. The worker itself is in `interfaces/embedded.py`."""

from collections.abc import Collection
from typing import Any, Protocol, Self, TypedDict

from ledgerwork.core.durations import Duration


class WorkerOptions(TypedDict, total=False):
    schema: str | None
    concurrency: int
    lease: Duration
    grace: Duration
    queue: str | Collection[str]
    max_crashes: int
    poll: Duration
    name: str | None
    listen: bool
    listen_url: str | None
    metrics_port: int | None
    metrics_host: str


class EmbeddedWorker(Protocol):
    """A worker for the length of a `with` or `async with` block. It is ready when the block begins."""

    name: str
    deps: Any
    """What the app's lifespan has yielded."""

    def why_unready(self) -> str | None:
        """Why it cannot take work at the moment, for a health check. It does not ask the database."""

    def __enter__(self) -> Self: ...
    def __exit__(self, *_: object) -> None: ...
    async def __aenter__(self) -> Self: ...
    async def __aexit__(self, *_: object) -> None: ...
