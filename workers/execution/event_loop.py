"""The event loop of a worker's async steps: its own, on a thread, or that of the program in which it is embedded."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from ledgerwork.workers.execution.threads import OFFLOADED, Threads


class EventLoop(NamedTuple):
    loop: asyncio.AbstractEventLoop
    thread: int
    threads: Threads  # for sync steps, and for what async steps pass to `asyncio.to_thread`
    is_own: bool


@contextmanager
def own_loop() -> Iterator[EventLoop]:
    loop, threads, closing = asyncio.new_event_loop(), Threads(), threading.Event()

    def run() -> None:
        while not closing.is_set():
            # A task that a step has spawned can raise these, and asyncio lets them out of the loop.
            with suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()
        loop.close()

    loop.set_default_executor(threads)
    thread = threading.Thread(target=run, name="ledgerwork-async", daemon=True)
    thread.start()
    try:
        yield EventLoop(loop, thread.ident or 0, threads, is_own=True)
    finally:
        closing.set()
        with suppress(RuntimeError):  # it has seen `closing` already
            loop.call_soon_threadsafe(loop.stop)
        threads.shutdown()


@contextmanager
def running_loop() -> Iterator[EventLoop]:
    """The caller's loop keeps its default executor. Only what a step offloads goes to our threads instead.

    We have to know of those calls, since they outlive the step's cancellation and may yet have its effect.
    """
    loop, threads, is_open = asyncio.get_running_loop(), Threads(), True
    usual, replaced = loop.run_in_executor, vars(loop).get("run_in_executor")

    def run_in_executor(executor: Executor | None, fn: Callable[..., Any], *args: Any) -> "asyncio.Future[Any]":
        is_ours = is_open and executor is None and OFFLOADED.get(None) is not None
        return usual(threads if is_ours else executor, fn, *args)

    vars(loop)["run_in_executor"] = run_in_executor
    try:
        yield EventLoop(loop, threading.get_ident(), threads, is_own=False)
    finally:
        is_open = False
        if vars(loop).get("run_in_executor") is run_in_executor:  # otherwise another app's worker has wrapped it
            del vars(loop)["run_in_executor"]
            vars(loop).update({"run_in_executor": replaced} if replaced else {})
        threads.shutdown()
