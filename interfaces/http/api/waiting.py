"""Requests that wait. They hold no thread or connection meanwhile, and end early if their caller has no more right."""

import asyncio
import time
from collections.abc import AsyncIterator, Coroutine
from typing import Any, TypeVar

from fastapi import Request
from fastapi.concurrency import run_in_threadpool

from ledgerwork.api.client import internal
from ledgerwork.api.client.questions import Question
from ledgerwork.engine.operations import tokens
from ledgerwork.interfaces.http.service import service_of

T = TypeVar("T")

# As for `Run.result`: a tenth of the time waited so far, within these bounds.
_PAUSE_SECONDS = (0.02, 0.5)
_CHECK_SECONDS = 0.5


class Waiting:
    """It is over when the time is up, the server stops, the caller hangs up or the token stops working."""

    def __init__(self, request: Request, seconds: float) -> None:
        self._request, self._checked_at = request, time.monotonic()
        self._allowed_until = self._checked_at + request.state.seconds_left
        self._until = min(self._checked_at + seconds, self._allowed_until)

    @property
    def seconds_left(self) -> float:
        return max(self._until - time.monotonic(), 0)

    async def goes_on(self, *, ask_now: bool = False, even_late: bool = False) -> bool:
        """The token is checked twice a second, or with `ask_now`. With `even_late`, the time does not count."""
        request, service = self._request, service_of(self._request)
        if ask_now or time.monotonic() > self._checked_at + _CHECK_SECONDS:
            self._checked_at, caller = time.monotonic(), request.state.principal
            is_gone = service.stopping.is_set() or await request.is_disconnected()
            if is_gone or (
                caller and not await run_in_threadpool(tokens.still_active, service.engine, caller.token_id)
            ):
                self._until = self._allowed_until = 0
        return time.monotonic() < (self._allowed_until if even_late else self._until)

    async def until(self, coming: Coroutine[Any, Any, T], most: float) -> T:
        """Raises `TimeoutError` after `most` seconds, or once the wait is over."""
        task, gives_up_at = asyncio.ensure_future(coming), time.monotonic() + most
        try:
            while not (await asyncio.wait([task], timeout=min(self.seconds_left, _CHECK_SECONDS)))[0]:
                if time.monotonic() > gives_up_at or not await self.goes_on():
                    raise TimeoutError
            return task.result()
        finally:
            task.cancel()


async def answer_to(request: Request, question: Question, seconds: float) -> Any:
    """Raises the answer if it is an error, and `TimeoutError` if there is none yet."""
    client = service_of(request).client
    if seconds:
        try:
            return await Waiting(request, seconds).until(internal.wait_async(client, question), seconds)
        except TimeoutError:
            pass
    return await run_in_threadpool(internal.look, client, question)


async def polls(request: Request, seconds: float) -> AsyncIterator[None]:
    """Drive a long poll: yield at once, and after each pause."""
    wait, (least, most) = Waiting(request, seconds), _PAUSE_SECONDS
    yield
    while left := wait.seconds_left:
        await asyncio.sleep(min(max((seconds - left) / 10, least), most, left))
        if not await wait.goes_on(ask_now=True, even_late=True):
            return
        yield
