"""Removes the folders of erased runs, on its own thread.

An erasure cannot reach the workers' disks, so each worker checks the folders that it can see. It removes one only if
the log has the tombstone of that exact run, since another database's workers may share the same root.
"""

import logging
import os
import shutil
import stat
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

from ledgerwork.core.errors import LedgerworkError
from ledgerwork.store import erasure
from ledgerwork.store.connections.database import Bounds, Database
from ledgerwork.store.connections.settings import Address
from ledgerwork.workers.agents import layout

log = logging.getLogger("ledgerwork.worker")

_POLLS_A_SWEEP = 30
_RUNS_A_QUERY = 1000
_PATIENCE_SECONDS = 30


class FolderSweeper:
    def __init__(self, address: Address, poll: float, *, has_agents: bool) -> None:
        self._address, self._pause, self._root = address, poll * _POLLS_A_SWEEP, layout.root()
        self._has_agents = has_agents
        self._run_ids: dict[str, str | None] = {}  # by folder; None for one that no run of ours is known to have
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="ledgerwork-folders", daemon=True)

    def start(self) -> None:
        if self._has_agents or os.access(self._root, os.R_OK):  # the app may have had agents before
            self._thread.start()

    def stop(self) -> None:
        self._stopping.set()

    def _run(self) -> None:
        pause = 0.0
        while not self._stopping.wait(pause):
            pause, database = self._pause, Database(self._address, 1, Bounds(_PATIENCE_SECONDS))
            try:
                self._sweep(database)
            except (LedgerworkError, OSError) as error:
                log.warning("The folders of erased runs were not looked for. We will try again. %s", error)
            finally:
                database.close()

    def _sweep(self, database: Database) -> None:
        known, found = self._run_ids, layout.run_folders(self._root)
        run_ids = {name: known.get(name) or layout.run_of(self._root / name) for name in found}
        if unmarked := {name for name, run_id in run_ids.items() if run_id is None and name not in known}:
            run_ids |= self._find_runs(database, unmarked)
        self._run_ids, wanted = run_ids, sorted({*filter(None, run_ids.values())})
        for start in range(0, len(wanted), _RUNS_A_QUERY):
            for run in database.read(partial(erasure.erased_among, run_ids=wanted[start : start + _RUNS_A_QUERY])):
                if (name := layout.folder_name(*run)) in run_ids:
                    _remove(self._root / name, run.id)

    def _find_runs(self, database: Database, names: set[str]) -> dict[str, str]:
        """Folders made by release 0.1.0 do not hold their run's id, and it cannot be read from their names."""
        found, after = dict[str, str](), ""
        while len(found) < len(names) and (runs := database.read(partial(erasure.page_of_erased, after=after))):
            found |= {name: run.id for run in runs if (name := layout.folder_name(*run)) in names}
            after = runs[-1].id
        for name, run_id in found.items():
            with suppress(OSError):
                layout.mark(self._root / name, run_id)
        return found


def _remove(folder: Path, run_id: str) -> None:
    """What is left after a failure is found again by the next sweep. No link is followed."""
    try:
        _unlock(folder)
        shutil.rmtree(folder)
    except FileNotFoundError:
        pass  # another worker is removing it
    except OSError as error:
        log.warning("The folder %s of the erased run %r could not be removed: %s", folder, run_id, error.strerror)


def _unlock(folder: Path) -> None:
    """Tools leave read-only folders behind, out of which nothing can be deleted."""
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            if not path.is_symlink():
                with suppress(OSError):
                    path.chmod(stat.S_IRWXU)
