"""`AsyncHarness`: the harness for an async test. It works on a thread, and hands async steps to the test's loop."""

import asyncio
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from ledgerwork.api.authoring.app import App
from ledgerwork.api.client.async_client import AsyncClient
from ledgerwork.api.client.client import Client
from ledgerwork.api.client.questions import Question
from ledgerwork.api.client.watcher import Watcher
from ledgerwork.core.durations import Duration
from ledgerwork.store.signing_keys import SignerOrPath
from ledgerwork.testing.harness import NO_DEPS, Harness
from ledgerwork.testing.memory import TESTER

T = TypeVar("T")


class AsyncHarness:
    """See `Harness`. Its clients are `AsyncClient`s, and `drain` and `advance` are awaited."""

    def __init__(self, app: App, *, now: datetime | str | None = None, deps: object = NO_DEPS) -> None:
        harness = self._harness = Harness(app, now=now, deps=deps)
        self.stub, self.calls, self.crash = harness.stub, harness.calls, harness.crash
        self.outage, self.audit = harness.outage, harness.audit
        self._one_at_a_time = asyncio.Lock()
        self.client = self.client_as(TESTER)

    def client_as(self, identity: str, *, signer: SignerOrPath | None = None) -> AsyncClient:
        return _Client(self, self._harness.client_as(identity, signer=signer))

    @property
    def now(self) -> datetime:
        return self._harness.now

    async def drain(self) -> None:
        await self._work(self._harness.drain)

    async def advance(self, duration: Duration) -> None:
        await self._work(partial(self._harness.advance, duration))

    async def _work(self, run: Callable[[], T]) -> T:
        async with self._one_at_a_time:
            self._harness._runner.use_loop(asyncio.get_running_loop())
            working = asyncio.ensure_future(self.client._call(run))
            try:
                return await asyncio.shield(working)
            finally:
                await asyncio.wait([working])  # a test that is cancelled must not begin more work beside this


class _Client(AsyncClient):
    def __init__(self, harness: AsyncHarness, client: Client) -> None:
        client._watcher = client._listening_watcher = _Watcher(harness, client._watcher)
        self._wrap(client)


class _Watcher(Watcher):
    def __init__(self, harness: AsyncHarness, watcher: Watcher) -> None:
        super().__init__(watcher._reads)
        self._harness, self._watcher = harness, watcher

    async def wait_async(self, question: Question, seconds: float | None, *, asked_at: int | None = None) -> Any:
        return await self._harness._work(partial(self._watcher.wait, question, seconds))
