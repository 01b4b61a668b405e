"""Which sites' pages may read a run's state and streams, or reach `/mcp`. No other route answers another origin."""

import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from ledgerwork.core.errors import InvalidValue

_OPEN_PATHS = re.compile(r"/api/v1/runs/[^/]+/(state|state/[^/]+|streams/[^/]+)")
_ORIGIN = re.compile(r"(?P<scheme>https?)://(?P<host>[a-z0-9._-]+|\[[0-9a-f:]+\])(?::(?P<port>\d{1,5}))?/?")
_USUAL_PORTS = {"http": "80", "https": "443"}


def check_origins(origins: Iterable[str]) -> frozenset[str]:
    """Each as a browser sends it. One text may hold several, with commas between them."""
    texts = [origins] if isinstance(origins, str) else origins
    return frozenset(_origin(part) for text in texts for part in text.replace(",", " ").split())


def _origin(text: str) -> str:
    if not (found := _ORIGIN.fullmatch(text.lower())):
        raise InvalidValue(f"{text!r} is no origin. Give each site's scheme and host, as in https://shop.example.")
    port = "" if found["port"] in (None, _USUAL_PORTS[found["scheme"]]) else f":{found['port']}"
    return f"{found['scheme']}://{found['host']}{port}"


def is_allowed(request: HTTPConnection, origins: frozenset[str]) -> bool:
    """A request with no origin is not a page's, or is from one of our own."""
    origin, headers = request.headers.get("origin"), request.headers
    if origin is None or origin in origins or headers.get("sec-fetch-site") == "same-origin":
        return True
    return bool(_ORIGIN.fullmatch(origin)) and urlsplit(origin).netloc == headers.get("host")


def is_listed(request: HTTPConnection, origins: frozenset[str]) -> bool:
    """Stricter than `is_allowed`. A page whose host name has been pointed at this server looks like one of our own."""
    return origins.issuperset(request.headers.getlist("origin"))


class CrossOrigin:
    def __init__(self, app: ASGIApp, origins: frozenset[str]) -> None:
        self._app = app
        self._open = CORSMiddleware(app, [*origins], allow_headers=["Authorization", "Last-Event-ID"])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_open = scope["type"] == "http" and _OPEN_PATHS.fullmatch(scope["path"], len(scope.get("root_path", "")))
        await (self._open if is_open else self._app)(scope, receive, send)
