"""A loopback proxy in front of the tests' Postgres, which misbehaves on request."""

import re
import select
import socket
import threading
from contextlib import suppress
from urllib.parse import quote, urlencode

from ledgerwork.store.connections.settings import find_address

_APPEND, _BEGIN, _COMMIT = b".events AS t", b"BEGIN ISOLATION", b"COMMIT\0"
_PREPARED = re.compile(rb"(ledgerwork_\d+\0)([A-Z\s][^\0]+\0)")


class Proxy:
    def __init__(self, url):
        given = find_address(url).parameters
        self._host, self._port = given.pop("host", "localhost"), int(given.pop("port", 5432))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        # In the clear, so that a commit can be recognised.
        ours = {"host": "127.0.0.1", "port": self.port, "sslmode": "disable", "gssencmode": "disable"}
        self.url = "postgresql://?" + urlencode(given | ours, quote_via=quote)
        self.refused = self.most_connections = 0
        self.stalled = threading.Event()  # something has been held back
        self.struck = threading.Event()  # the fault given to `at_commit` has happened
        self._flowing, self._refusing, self._faults = threading.Event(), False, []
        self._flowing.set()
        self._callers, self._last_words = set(), None
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        """End every connection. New ones work."""
        for caller in list(self._callers):
            with suppress(OSError):
                caller.shutdown(socket.SHUT_RDWR)

    def refuse(self):
        """End every connection, and each new one."""
        self._refusing = True
        self.cut()

    def stall(self):
        """Pass nothing on, and close nothing."""
        self._flowing.clear()

    def stall_at(self, words):
        """Stall in the middle of the next message, from either side, that holds these bytes."""
        self._last_words = words

    def heal(self):
        self._refusing = False
        self._flowing.set()

    def at_commit(self, *, delivered, then=lambda: None, panic=None):
        """Cut off the next COMMIT that appends events: before the server sees it, or once it has answered.

        `then` is called just before the cut, while the caller still waits. `panic` is the SQLSTATE with which the
        server seems to die.
        """
        self.struck.clear()
        self._faults[:] = [(delivered, then, panic)]

    def call_off(self):
        """Take back the fault that `at_commit` was given, and give it, unless a commit has met it already."""
        with suppress(IndexError):
            return self._faults.pop()

    def close(self):
        self.refuse()
        self._flowing.set()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                caller = self._listener.accept()[0]
                if self._refusing:
                    self.refused += 1
                    caller.close()
                else:
                    threading.Thread(target=self._serve, args=(caller,), daemon=True).start()

    def _connect(self):
        if not self._host.startswith("/"):
            return socket.create_connection((self._host, self._port))
        server = socket.socket(socket.AF_UNIX)
        server.connect(f"{self._host}/.s.PGSQL.{self._port}")
        return server

    def _serve(self, caller):
        self._callers.add(caller)
        self.most_connections = max(self.most_connections, len(self._callers))
        with suppress(OSError), caller, self._connect() as server:
            caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._relay(caller, server)
        self._callers.discard(caller)

    def _relay(self, caller, server):
        appended, prepared = False, {}
        while not self._refusing:
            source = select.select([caller, server], [], [])[0][0]
            data = source.recv(1 << 20)
            if (words := self._last_words) and (place := data.find(words)) >= 0:
                self._last_words = None
                (server if source is caller else caller).sendall(data[:place])
                data = data[place:]
                self.stall()
            if not self._flowing.is_set():
                self.stalled.set()
                self._flowing.wait()
            if not data:
                return
            if source is caller:
                prepared |= dict(_PREPARED.findall(data))
                said = data + b"".join(text for name, text in prepared.items() if name in data)
                appended = _APPEND in said or (appended and _BEGIN not in said)
                if appended and _COMMIT in said and (fault := self.call_off()):
                    delivered, then, panic = fault
                    if delivered:
                        with suppress(OSError):
                            server.sendall(data)
                            server.recv(1 << 20)
                    if panic:
                        fields = f"SPANIC\0VPANIC\0C{panic}\0Mcould not write to the log\0\0".encode()
                        caller.sendall(b"E" + (len(fields) + 4).to_bytes(4) + fields)
                    then()
                    self.struck.set()
                    return
            (server if source is caller else caller).sendall(data)
