"""`app.worker()`: a worker in the user's own process. It sets no signal handler, log handler or collector threshold."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, AsyncExitStack, ExitStack, contextmanager, nullcontext
from typing import Any, Self, TypeVar

from prometheus_client import REGISTRY

from ledgerwork.api.authoring.app import App
from ledgerwork.api.authoring.embedding import WorkerOptions
from ledgerwork.core.errors import UsageError
from ledgerwork.ops.metrics.server import monitoring
from ledgerwork.workers.execution import lifespans
from ledgerwork.workers.execution.event_loop import own_loop, running_loop
from ledgerwork.workers.worker import Worker

T = TypeVar("T")
log = logging.getLogger("ledgerwork.worker")

_embedded: set[tuple[int, App]] = set()  # with the process id, since a fork has none of its parent's threads
_lock = threading.Lock()


class Embedded:
    """See `EmbeddedWorker`. It does nothing until its block is entered."""

    name = ""
    deps: Any = None

    def __init__(self, app: App, url: str | None, options: WorkerOptions) -> None:
        self._app, self._url, self._options = app, url, options
        self._worker: Worker | None = None

    def why_unready(self) -> str | None:
        return self._worker.health.why_unready() if self._worker else "It has not been started."

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            worker = self._make(stack)
            worker.install()
            loop = stack.enter_context(own_loop())
            entered = stack.enter_context(lifespans.entered(self._app, loop.loop, worker.stop))
            self.deps = entered.deps
            stack.callback(worker.close)
            worker.start(loop, entered)
            stack.callback(_drain, worker, _on_thread(lambda: _work(worker)))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            worker = self._make(stack)
            await _to_its_end(_on_thread(worker.install), worker)
            loop = stack.enter_context(running_loop())
            entered = await stack.enter_async_context(lifespans.entered_here(self._app))
            self.deps = entered.deps
            stack.push_async_callback(worker.wait_for_tasks)
            stack.callback(worker.close)
            await _to_its_end(_on_thread(lambda: worker.start(loop, entered)), worker)
            stack.push_async_callback(_to_its_end, _on_thread(lambda: _work(worker)), worker)
            stack.callback(worker.drain)
            self._async_stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._async_stack.aclose()

    def _make(self, stack: ExitStack | AsyncExitStack) -> Worker:
        stack.enter_context(_only_one(self._app))
        options: dict[str, Any] = dict(self._options)
        queue, host = options.pop("queue", ()), options.pop("metrics_host", "127.0.0.1")
        port = options.pop("metrics_port", None)
        queues, metrics = [queue] if isinstance(queue, str) else queue, None if port is None else REGISTRY
        worker = self._worker = Worker(self._app, self._url, queues=queues, metrics=metrics, **options)
        stack.callback(worker.close)
        if worker.meter:
            stack.callback(REGISTRY.unregister, worker.meter)
        stack.enter_context(_monitor(worker, host, port))
        self.name = worker.name
        return worker


@contextmanager
def _only_one(app: App) -> Iterator[None]:
    place = os.getpid(), app
    with _lock:
        if place in _embedded:
            raise UsageError(
                "This app has a worker in this process already, which goes on. Enter app.worker() once, when the "
                "program starts. For more steps at a time, raise its concurrency=."
            )
        _embedded.add(place)
    try:
        yield
    finally:
        _embedded.discard(place)


def _monitor(worker: Worker, host: str, port: int | None) -> AbstractContextManager[object]:
    probes = {"/healthz": worker.health.why_dead, "/readyz": worker.health.why_unready}
    return nullcontext() if port is None else monitoring(host, port, REGISTRY, probes)


def _work(worker: Worker) -> None:
    try:
        worker.work()
    except BaseException:  # the program hears of it only when it leaves the block
        log.exception("Worker %s has failed, and runs no more steps.", worker.name)
        raise


def _on_thread(call: Callable[[], T]) -> Future[T]:
    ended: Future[T] = Future()

    def run() -> None:
        try:
            ended.set_result(call())
        except BaseException as error:
            ended.set_exception(error)

    threading.Thread(target=run, name="ledgerwork-worker", daemon=True).start()
    return ended


def _drain(worker: Worker, ended: Future[None]) -> None:
    """Ctrl-C ends the grace period, as it does for the command."""
    worker.stop()
    try:
        ended.exception()
    except BaseException:
        worker.stop()
        ended.exception()
        raise
    ended.result()


async def _to_its_end(ended: Future[T], worker: Worker) -> T:
    """A cancellation only stops the worker, or ends its grace period, and is raised once the thread has ended."""
    awaited, cancelled = asyncio.wrap_future(ended), None
    while not awaited.done():
        try:
            await asyncio.wait([awaited])
        except asyncio.CancelledError as error:
            cancelled = error
            worker.stop()
    if cancelled and not awaited.exception():
        raise cancelled
    return awaited.result()
