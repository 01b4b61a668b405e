"""`dev --reload`: a parent that keeps the database and the console, and a child that runs the current code.

An app may choose its database as it is imported, as by loading a .env file. So the parent opens nothing until the first
child has either reported its settings or failed.
"""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ledgerwork.core.size_limits import Limits
from ledgerwork.interfaces.cli import output
from ledgerwork.ops.parent_process import Parent
from ledgerwork.ops.process_link import Topic
from ledgerwork.ops.process_manager import Child, ProcessManager
from ledgerwork.ops.source_watcher import SourceWatcher
from ledgerwork.store.connections.settings import find_limits

log = logging.getLogger("ledgerwork.worker")

# Beyond the grace period, the time for the handover and for exit hooks.
_EXIT_SECONDS = 10.0
# The variables that the database and the console depend on.
_PREFIXES = ("LEDGERWORK_", "SLACK_", "PG")


class Database(NamedTuple):
    url: str
    schema: str


class _Settings(NamedTuple):
    variables: dict[str, str]
    limits: Limits


def _settings(limits: Limits) -> _Settings:
    return _Settings({name: value for name, value in os.environ.items() if name.startswith(_PREFIXES)}, limits)


def ask_for_database(parent: Parent, limits: Limits) -> tuple[Database, bool]:
    """In the child, once it has imported the app. Also returns whether no worker has been ready before this one."""
    parent.link.tell(Topic.IMPORTED, _settings(limits))
    reply: tuple[Database, bool] = parent.link[Topic.DATABASE].result()
    return reply


class Reloader:
    """`open_services` starts the database and the console, and is called once."""

    def __init__(self, open_services: Callable[[Limits], Database], grace_seconds: float) -> None:
        self._open_services, self._patience_seconds = open_services, grace_seconds + _EXIT_SECONDS
        self._manager, self._sources = ProcessManager(), SourceWatcher(Path.cwd())
        self._opened: tuple[_Settings, Database] | None = None
        self._answered: Child | None = None
        self._is_first, self._is_broken = True, False

    def run(self) -> int:
        """Until a signal stops it. Returns the exit status."""
        manager = self._manager
        with manager.handling_signals():
            manager.start(1)
            try:
                while manager.wait():
                    self._attend(*manager.children)
                    if changed := self._sources.settled_changes():
                        self._restart(changed)
            finally:
                manager.drain(self._patience_seconds)
        return 0 if self._is_broken or manager.children[0].stopped_cleanly else 1

    def _attend(self, child: Child) -> None:
        if child.has_said(Topic.IMPORTED) and child is not self._answered:
            self._answered, wanted = child, child.link[Topic.IMPORTED].result()
            settings, database = self._open(wanted)
            if wanted != settings:
                log.warning("The app's settings have changed. Restart `dev` to apply them to the database and console.")
            child.link.tell(Topic.DATABASE, (database, self._is_first))
        if child.has_said(Topic.READY):
            self._is_first = False
        if not child.could_not_start:
            self._manager.replace_if_dead(child)
        elif not self._is_broken:
            self._is_broken = True
            self._open(_settings(find_limits(None)))
            log.error("The worker could not start. It is tried again when you save a file.")

    def _open(self, settings: _Settings) -> tuple[_Settings, Database]:
        if self._opened is None:
            os.environ.update(settings.variables)
            self._opened = settings, self._open_services(settings.limits)
        return self._opened

    def _restart(self, changed: list[Path]) -> None:
        others = f" and {output.count(len(changed) - 1, 'other file')}" if changed[1:] else ""
        log.info("Reloading, because %s%s changed.", os.path.relpath(changed[0]), others)
        self._manager.drain(self._patience_seconds)
        if not self._manager.stopping:
            self._sources.accept()
            self._is_broken = False
            self._manager.start(1)
