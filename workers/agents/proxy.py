"""A sandbox's only way out: an HTTP proxy for the hosts that it may reach, and forwarded ports of this machine.

The listening sockets are inside the sandbox, and the threads that serve them are the supervisor's. So this module
imports only the standard library.
"""

import base64
import ipaddress
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from functools import partial
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass

_WEB_PORTS = (80, 443)
_HEAD_BYTES = 64 * 1024
_CONNECT_SECONDS = 30
# For each port. Further connections wait until one has closed.
_MOST_CONNECTIONS = 128
_MOST_PORTS = 253  # that one message can carry
_HOP_HEADERS = (b"proxy-", b"connection:", b"keep-alive:")

# A name, which may begin with `*`, and a port. With no port, it allows those of the web.
Rule = tuple[str, int | None]


class _Refused(Exception):
    pass


class Proxy:
    """Takes the listening sockets that `sandbox_entry.py` sends, and serves them."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules, self._was_entered = rules, False
        self._ours, self._theirs = socket.socketpair()
        self._thread = threading.Thread(target=self._receive, daemon=True)

    @contextmanager
    def entrance(self) -> Iterator[int]:
        """The descriptor for the sandbox to inherit."""
        with self._theirs:
            self._theirs.set_inheritable(True)
            yield self._theirs.fileno()
        self._thread.start()

    def was_entered(self) -> bool:
        """For when no process of the sandbox is left."""
        self._thread.join()
        return self._was_entered

    def _receive(self) -> None:
        message, descriptors, _, _ = socket.recv_fds(self._ours, 16, _MOST_PORTS)
        self._was_entered = bool(message)
        for index, descriptor in enumerate(descriptors):
            server = socket.socket(fileno=descriptor)
            handle = partial(_forward, server.getsockname()[1]) if index else partial(_proxy, self._rules)
            threading.Thread(target=_accept, args=(server, handle), daemon=True).start()


def _accept(server: socket.socket, handle: Callable[[socket.socket], None]) -> None:
    room = threading.Semaphore(_MOST_CONNECTIONS)

    def run(client: socket.socket) -> None:
        with client, suppress(OSError):
            handle(client)
        room.release()

    with suppress(OSError):
        while room.acquire():
            threading.Thread(target=run, args=(server.accept()[0],), daemon=True).start()


def _forward(port: int, client: socket.socket) -> None:
    _join(client, socket.create_connection(("localhost", port), _CONNECT_SECONDS), b"")


def _proxy(rules: Sequence[Rule], client: socket.socket) -> None:
    try:
        _join(client, *_open(rules, client))
    except _Refused as refusal:
        _answer(client, "403 Forbidden", str(refusal))
    except ValueError:
        _answer(client, "400 Bad Request", "That is not a request for an HTTP proxy.")
    except OSError as error:
        _answer(client, "502 Bad Gateway", f"The sandbox's proxy could not connect: {error}.")


def _open(rules: Sequence[Rule], client: socket.socket) -> tuple[socket.socket, bytes]:
    """Read a request, and give the connection that it asks for, with the bytes to send there first."""
    (request, *headers), body = _read_head(client)
    method, target, version = request.decode("ascii").split(" ")
    is_tunnel = method == "CONNECT"
    url = urlsplit(f"https://{target}" if is_tunnel else target)
    if not url.hostname or not (is_tunnel or url.scheme == "http"):
        raise ValueError(target)
    host, port = url.hostname, url.port or (443 if is_tunnel else 80)
    names = [name for name, only in rules if fnmatchcase(host, name) and port in ((only,) if only else _WEB_PORTS)]
    if not names:
        raise _Refused(f"The sandbox may not reach {host}:{port}. Add it to the hosts of its Sandbox.")

    headers = [header for header in headers if not header.lower().startswith(_HOP_HEADERS)]
    headers += [] if is_tunnel else [b"Connection: close"]  # the next request may be for another host
    outer = None if proxy_bypass(host) else getproxies_environment().get(url.scheme)
    addresses = _addresses(host, port, is_named=host in names, may_be_unknown=bool(outer))
    if outer:
        via = urlsplit(outer if "://" in outer else f"http://{outer}")
        if via.scheme != "http" or not via.hostname:
            raise _Refused("A sandbox can reach other hosts only through a proxy whose URL begins with http://.")
        if via.username:
            login = unquote(f"{via.username}:{via.password or ''}").encode()
            headers.append(b"Proxy-Authorization: Basic " + base64.b64encode(login))
        server = _connect([via.hostname], via.port or 80)
    else:
        server = _connect(addresses, port)
        if is_tunnel:
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            return server, body
        request = f"{method} {url.path or '/'}{'?' * bool(url.query)}{url.query} {version}".encode()
    return server, b"\r\n".join([request, *headers, b"", body])


def _read_head(client: socket.socket) -> tuple[list[bytes], bytes]:
    received = b""
    while b"\r\n\r\n" not in received:
        if len(received) > _HEAD_BYTES or not (chunk := client.recv(_HEAD_BYTES)):
            raise ValueError("incomplete")
        received += chunk
    head, _, body = received.partition(b"\r\n\r\n")
    return head.split(b"\r\n"), body


def _addresses(host: str, port: int, *, is_named: bool, may_be_unknown: bool) -> list[str]:
    """We connect to the addresses that were checked, since a second lookup might give others."""
    try:
        found = [str(each[4][0]) for each in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
    except socket.gaierror:
        if may_be_unknown:
            return []
        raise
    if not is_named and not all(ipaddress.ip_address(address).is_global for address in found):
        raise _Refused(f"{host} is not a public address, so a `*` does not allow it. Name it in full.")
    return found


def _connect(addresses: Sequence[str], port: int) -> socket.socket:
    for address in addresses[:-1]:
        with suppress(OSError):
            return socket.create_connection((address, port), _CONNECT_SECONDS)
    return socket.create_connection((addresses[-1], port), _CONNECT_SECONDS)


def _answer(client: socket.socket, status: str, text: str) -> None:
    body = f"{text}\n".encode()
    client.sendall(f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode() + body)


def _join(client: socket.socket, server: socket.socket, first: bytes) -> None:
    with server:
        server.settimeout(None)
        server.sendall(first)
        (upward := threading.Thread(target=_copy, args=(client, server), daemon=True)).start()
        _copy(server, client)
        upward.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while chunk := source.recv(1 << 16):
            sink.sendall(chunk)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
