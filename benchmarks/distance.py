"""A database that is further away: a proxy, on a socket of its own, that holds back every answer."""

import multiprocessing
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue

from psycopg.conninfo import conninfo_to_dict

_SOCKET = ".s.PGSQL.5432"


def _relay(source: socket.socket, sink: socket.socket, seconds: float) -> None:
    """Each piece is late by the same time, however many are on their way."""
    pieces: SimpleQueue[tuple[float, bytes]] = SimpleQueue()

    def send() -> None:
        with suppress(OSError):
            while (piece := pieces.get())[1]:
                time.sleep(max(piece[0] - time.monotonic(), 0))
                sink.sendall(piece[1])
            sink.shutdown(socket.SHUT_WR)

    threading.Thread(target=send).start()
    with suppress(OSError):
        while data := source.recv(1 << 20):
            pieces.put((time.monotonic() + seconds, data))
    pieces.put((0, b""))


def _serve(listener: socket.socket, target: str, seconds: float) -> None:
    while True:
        client, server = listener.accept()[0], socket.socket(socket.AF_UNIX)
        server.connect(target)
        threading.Thread(target=_relay, args=(client, server, 0)).start()
        threading.Thread(target=_relay, args=(server, client, seconds)).start()


@contextmanager
def further(server_url: str, seconds: float) -> Iterator[str]:
    """A URL of the same server, on which each round trip takes that much longer."""
    home = str(conninfo_to_dict(server_url)["host"])
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(Path(folder, _SOCKET)))
        listener.listen()
        arguments = (listener, str(Path(home, _SOCKET)), seconds)
        proxy = multiprocessing.get_context("spawn").Process(target=_serve, args=arguments, daemon=True)
        proxy.start()
        try:
            yield f"{server_url.partition('?')[0]}?host={folder}"
        finally:
            proxy.kill()
            proxy.join()
