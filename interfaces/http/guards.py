"""Middleware that runs before routing: it limits the body's size, and keeps slashes in ids encoded."""

from urllib.parse import quote, unquote

from starlette.convertors import Convertor, register_url_convertor
from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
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
    """Ids may hold slashes, and the router would split on a decoded %2F. A route reads one as `{name:id}`.

    Past this point, `root_path` is the app's own address as a browser writes it, with no slash at its end, and `path`
    begins with it. The scope is copied, since it may be that of an app in which ours is mounted.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        raw, root = scope.get("raw_path") or b"", scope.get("root_path", "")
        if root or b"%" in raw:
            if b"%" in raw:
                below = _below_root(scope, [unquote(segment) for segment in raw.decode(errors="replace").split("/")])
                below = [_Id().to_string(segment) for segment in below]
            else:
                below = _below_root(scope, scope["path"].split("/"))
            root = "".join(f"/{quote(segment, safe='@:+=,')}" for segment in root.split("/") if segment)
            scope = {**scope, "root_path": root, "path": f"{root}/{'/'.join(below)}"}
        await self._app(scope, receive, send)


def _below_root(scope: Scope, segments: list[str]) -> list[str]:
    """A proxy's prefix is in `root_path`, but is in the path only if the server has put it back."""
    root = scope.get("root_path", "")
    for prefix in (root, root.removeprefix(scope.get("app_root_path", ""))):
        if segments[: len(parts := prefix.split("/"))] == parts:
            return segments[len(parts) :]
    return segments[1:]


def root_of(request: HTTPConnection) -> str:
    """What goes before each of the app's paths in a URL. It is empty unless the app is served under a path."""
    return str(request.scope.get("root_path", ""))


class _Id(Convertor[str]):
    regex = "[^/]+"

    def convert(self, value: str) -> str:
        return unquote(value)

    def to_string(self, value: str) -> str:
        return quote(value, safe="")


register_url_convertor("id", _Id())
