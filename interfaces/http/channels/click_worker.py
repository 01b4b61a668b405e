"""The worker inside a server that has the app. It acts on clicks, and runs nothing else.

A click is a delivery like any other, so it has a lease and retries, and any such server finishes it after a crash.
"""

import logging
import os
import socket
import threading
from contextlib import closing

from ledgerwork.api.authoring.app import App
from ledgerwork.api.authoring.channels import SLACK, Chat
from ledgerwork.api.authoring.steps import Step
from ledgerwork.core.errors import LedgerworkError
from ledgerwork.core.graphs.policy import handler
from ledgerwork.engine.engine import Engine
from ledgerwork.engine.operations import inbound
from ledgerwork.store.connections.database import Database
from ledgerwork.workers.channels.clicks import Clicks
from ledgerwork.workers.channels.interruptions import Interruptions
from ledgerwork.workers.channels.slack.chat import reader_from_environment
from ledgerwork.workers.execution.event_loop import own_loop
from ledgerwork.workers.execution.lifespans import entered
from ledgerwork.workers.worker import Worker

log = logging.getLogger("ledgerwork.server")

# Decisions take turns at the governance lock, so more slots help only while `users` is slow.
_SLOTS = 8
# Connections of their own, so that clicks which wait for that lock do not hold up the routes.
_CONNECTIONS = 2
_LEASE, _GRACE_SECONDS, _RESTART_SECONDS = "10s", 3, 5


class ClickWorker:
    """`engine` has the server's key."""

    def __init__(self, app: App, declared: Chat, engine: Engine) -> None:
        self._database, self._nothing = Database(engine.database.address, _CONNECTIONS), App(limits=app.limits)
        own = Engine(self._database, SLACK, app.limits, signer=engine.credentials.signer)
        clicks = Clicks(SLACK, declared, reader_from_environment(), own, Interruptions(app.handlers()))
        self.policy = inbound.click_policy(SLACK)
        self._step = Step(clicks.take, name=self.policy.step)
        self._step.policy = self.policy
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None
        self._worker: Worker | None = None

    def start(self) -> None:
        """It does nothing if the thread is running. A process that a web server has forked has no thread yet."""
        if not (self._stopping.is_set() or (self._thread and self._thread.is_alive())):
            self._thread = threading.Thread(target=self._run, name="ledgerwork-clicks", daemon=True)
            self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._worker:
            self._worker.stop()
        if self._thread:
            self._thread.join(2 * _GRACE_SECONDS)
        self._database.close()

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._work()
            except Exception as error:
                unexpected = not isinstance(error, LedgerworkError)
                log.warning("Clicks are not being acted on. We will try again. %s", error, exc_info=unexpected)
                self._stopping.wait(_RESTART_SECONDS)

    def _work(self) -> None:
        worker = self._worker = Worker(
            self._nothing,
            self._database.address,
            name=f"server:{socket.gethostname()}:{os.getpid()}",
            concurrency=_SLOTS,
            lease=_LEASE,
            grace=_GRACE_SECONDS,
            only={handler(self.policy, "delivery"): self._step},
        )
        with closing(worker), own_loop() as loop, entered(self._nothing, loop.loop, worker.stop) as lifespan:
            if not self._stopping.is_set():
                worker.start(loop, lifespan)
                worker.work()
