"""A small HTTP server for metrics and health checks. It needs no extra, only reads, and asks for no token."""

import logging
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from socketserver import TCPServer
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, MetricsHandler

from ledgerwork.core.errors import InvalidValue

log = logging.getLogger("ledgerwork.metrics")

# Gives what is wrong, or None.
Probe = Callable[[], str | None]


@contextmanager
def monitoring(host: str, port: int, metrics: CollectorRegistry, probes: Mapping[str, Probe]) -> Iterator[str]:
    """Serve `/metrics` and each probe's path for the length of the block, and give the URL."""

    class Handler(MetricsHandler):
        registry = metrics
        timeout = 10  # for a caller that connects and says nothing

        def do_GET(self) -> None:
            path = urlsplit(self.path).path
            if path == "/metrics":
                super().do_GET()
            elif path in probes:
                problem = probes[path]()
                self._say(503 if problem else 200, problem or "ok")
            else:
                self._say(404, f"There are only {', '.join(['/metrics', *probes])}.")

        def _say(self, status: int, text: str) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.end_headers()
            self.wfile.write(f"{text}\n".encode())

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        server_bind = TCPServer.server_bind  # skips the host name lookup

        def handle_error(self, request: object, client_address: object) -> None:
            if not isinstance(sys.exception(), OSError):  # a caller that hangs up is no error
                log.exception("A request for metrics or health failed.")

    if not host:  # most likely a shell variable that is not set, and it would mean every interface
        raise InvalidValue("The host for metrics is empty. Give it an address, or leave it out.")
    try:
        server = Server((host, port), Handler)
    except (OSError, TypeError) as error:
        raise InvalidValue(f"Cannot serve metrics on {host}:{port}: {error}. Choose another host or port.") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.2,), name="ledgerwork-monitor", daemon=True).start()
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{server.server_address[1]}"
        finally:
            server.shutdown()
