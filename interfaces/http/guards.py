"""Middleware that runs before routing: it limits the body's size, and keeps slashes in ids encoded."""

from urllib.parse import quote, unquote

from starlette.convertors import Convertor, register_url_convertor
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ledgerwork.interfaces.http.problems import Problem


class BodyLimit:
    """Reading a body past the limit raises 413: at once if its length is declared, else when it gets there."""

    def __init__(self, app: ASGIApp, most_bytes: int) -> None:
        self._app, self._most = app, most_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        declared, seen = Headers(scope=scope).get("content-length", ""), 0

        async def bounded() -> Message:
            nonlocal seen
            self._check(int(declared) if declared.isdecimal() else 0)
            message = await receive()
            seen += len(message.get("body", b""))
            self._check(seen)
            return message

        return await self._app(scope, bounded, send)

    def _check(self, size: int) -> None:
        if size > self._most:
            raise Problem(413, f"The body has at least {size:,} bytes; the limit is {self._most:,}.")


class WholeSegments:
    """Ids may hold slashes, and the router would split on a decoded %2F. A route reads one as `{name:id}`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if b"%" in (raw := scope.get("raw_path") or b""):
            segments = raw.decode(errors="replace").split("/")
            scope["path"] = "/".join(_Id().to_string(unquote(segment)) for segment in segments)
        await self._app(scope, receive, send)


class _Id(Convertor[str]):
    regex = "[^/]+"

    def convert(self, value: str) -> str:
        return unquote(value)

    def to_string(self, value: str) -> str:
        return quote(value, safe="")


register_url_convertor("id", _Id())
