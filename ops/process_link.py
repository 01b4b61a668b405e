"""The socket between a process manager and one of its children. Both ends use the same class.

A message is a topic and a value. Each topic has a future, which the thread that reads the socket completes.
"""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from enum import Enum, auto
from typing import Any

log = logging.getLogger("ledgerwork.worker")

# Holds a child's number and the descriptor of its end of the socket.
LINK_VARIABLE = "_LEDGERWORK_PARENT"


class Topic(Enum):
    # What a child says.
    IMPORTED = auto()  # under `dev`, with the settings that the app's import led to
    RUNNING = auto()  # with whether the app handles SIGHUP
    READY = auto()
    FAILED = auto()
    STOPPED = auto()  # with whether it saved all its results
    # What the parent says.
    DATABASE = auto()  # under `dev`, in reply to IMPORTED
    STOP = auto()
    END_GRACE = auto()
    # What the parent asks.
    WHY_DEAD = auto()
    WHY_UNREADY = auto()
    METRICS = auto()
    # The other end has gone.
    CLOSED = auto()


class Link:
    """`answers` has a function for each topic that the other end may ask about."""

    def __init__(self, descriptor: int) -> None:
        from multiprocessing.connection import Connection  # only here, since a lone worker starts faster without

        self.answers: dict[Topic, Callable[[], object]] = {}
        self._connection, self._lock = Connection(descriptor), threading.RLock()
        self._futures: dict[Topic, Future[Any]] = {topic: Future() for topic in Topic}
        self._asked: set[Topic] = set()
        threading.Thread(target=self._read, name="ledgerwork-link", daemon=True).start()

    def __getitem__(self, topic: Topic) -> Future[Any]:
        return self._futures[topic]

    def tell(self, topic: Topic, value: object = None) -> None:
        """Only the first message on a topic counts. It does nothing if the other end has gone."""
        with self._lock, suppress(OSError):
            self._connection.send((topic, value))

    def ask(self, topic: Topic) -> Future[Any]:
        """Callers share a question that is still open, so questions never fill the socket of a frozen process."""
        with self._lock:
            if topic not in self._asked or self[topic].done():
                self._asked.add(topic)
                self._futures[topic] = Future()
                self.tell(topic)
            return self[topic]

    def _read(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                topic, value = self._connection.recv()
                if topic in self.answers:  # on a thread, since a user's collector of metrics may be slow
                    threading.Thread(target=self._answer, args=(topic,), name="ledgerwork-link", daemon=True).start()
                elif not self[topic].done():
                    self[topic].set_result(value)
        with self._lock:
            self._connection.close()
        self[Topic.CLOSED].set_result(None)

    def _answer(self, topic: Topic) -> None:
        try:
            self.tell(topic, self.answers[topic]())
        except Exception:
            log.exception("A request for metrics or health failed.")
            self.tell(topic)
