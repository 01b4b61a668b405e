"""A payment provider with a ledger of its own, on the loopback interface, and with faults on demand.

It does not deduplicate charges: if Ledgerwork asked twice, the ledger would show it.
"""

import threading
from collections import defaultdict
from dataclasses import dataclass, field
from socketserver import ThreadingMixIn
from typing import Literal, NamedTuple
from xmlrpc.server import SimpleXMLRPCServer

Moment = Literal["before_charging", "after_charging"]


class Entry(NamedTuple):
    id: str
    order: str
    key: str
    cents: int  # negative for a refund or a transfer


@dataclass
class Stall:
    """Holds one request at a known point, so that a scene never depends on timing."""

    reached: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)


class _Server(ThreadingMixIn, SimpleXMLRPCServer):
    daemon_threads = True

    def handle_error(self, request: object, client_address: object) -> None:
        """The demo kills callers on purpose, so an answer that cannot be sent is expected."""


class Provider:
    def __init__(self) -> None:
        self.unreachable_for: set[str] = set()
        """Orders whose charges go through, but about which no answer ever comes back."""
        self._ledger: defaultdict[str, list[Entry]] = defaultdict(list)
        self._stalls: dict[tuple[str, Moment], Stall] = {}
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), logRequests=False, allow_none=True)
        for name in ("charge", "find", "refund", "transfer"):
            self._server.register_function(getattr(self, name))
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def charge(self, order: str, cents: int, key: str) -> str:
        self._hold(order, "before_charging")
        with self._lock:
            entry = self._book("ch", order, key, cents)
        self._hold(order, "after_charging")
        self._answer(order)
        return entry.id

    def find(self, order: str, key: str) -> str | None:
        self._answer(order)
        return next((entry.id for entry in self.entries(order) if entry.key == key), None)

    def refund(self, order: str, charge_id: str, key: str) -> None:
        """Unlike a charge, a refund honours its key."""
        with self._lock:
            entries = self._ledger[order]
            if all(entry.key != key for entry in entries):
                self._book("re", order, key, -next(entry.cents for entry in entries if entry.id == charge_id))

    def transfer(self, payout: str, cents: int, key: str) -> str:
        with self._lock:
            return self._book("tr", payout, key, -cents).id

    def entries(self, order: str) -> list[Entry]:
        with self._lock:
            return list(self._ledger[order])

    def stall(self, order: str, moment: Moment) -> Stall:
        """Hold the order's next charge at that moment."""
        return self._stalls.setdefault((order, moment), Stall())

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _book(self, prefix: str, order: str, key: str, cents: int) -> Entry:
        entry = Entry(f"{prefix}_{sum(map(len, self._ledger.values())) + 1}", order, key, cents)
        self._ledger[order].append(entry)
        return entry

    def _hold(self, order: str, moment: Moment) -> None:
        if stall := self._stalls.pop((order, moment), None):
            stall.reached.set()
            stall.released.wait()

    def _answer(self, order: str) -> None:
        if order in self.unreachable_for:
            raise ConnectionError("gateway timeout")
