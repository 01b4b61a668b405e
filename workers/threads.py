"""The threads that run users' blocking code."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from queue import SimpleQueue
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# The calls that the current async step has passed to a thread, and that have not returned.
OFFLOADED: ContextVar[set[Future[Any]]] = ContextVar("offloaded")


class Threads(ThreadPoolExecutor):
    """Threads cannot be killed, so one that has timed out is left to finish, and another takes its place.

    They are daemons, so that such a thread never keeps a worker alive. The standard pool is neither
    unbounded nor that; it is the base only because `asyncio.to_thread` accepts no other.
    """

    def __init__(self) -> None:
        super().__init__()
        self._calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._idle: list[None] = []  # a count that needs no lock

    def run(self, call: Callable[[], object]) -> None:
        """`call` must not raise."""
        try:
            self._idle.pop()
        except IndexError:
            threading.Thread(target=self._serve, name="ledgerwork-step", daemon=True).start()
        self._calls.put(call)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()

        def call() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(fn(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        self.run(call)
        offloaded = OFFLOADED.get(set())
        offloaded.add(future)
        future.add_done_callback(offloaded.discard)
        return future

    def shutdown(self, wait: bool = False, *, cancel_futures: bool = False) -> None:
        """Each thread ends when it is next idle. None is waited for."""
        self._calls.put(None)

    def _serve(self) -> None:
        while call := self._calls.get():
            call()
            self._idle.append(None)
        self._calls.put(None)
