"""Notices when an app's source files change.

It compares snapshots of the folder. The system's notifications cannot leave a subfolder out, so a virtual environment
could use up their limit, and they are often not sent for a folder that is shared with a container.
"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

from watchdog.utils.dirsnapshot import DirectorySnapshot, DirectorySnapshotDiff

from ledgerwork.workers.agents import layout

_SUFFIXES = (".py", ".yaml", ".yml", ".json", ".bloge")
_IGNORED_FOLDERS = {"__pycache__", "node_modules", "site-packages"}
# A folder that has one of these is a virtual environment or a cache, whatever its name.
_MARKERS = {"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"}
# The time between snapshots, and so the quiet that ends a burst of saves.
_QUIET_SECONDS = 0.4
# In a large folder, the time between snapshots is this many times what one takes.
_IDLE_RATIO = 10


class SourceWatcher:
    def __init__(self, folder: Path) -> None:
        self._folder = str(folder)
        self._loaded = self._latest = self._snapshot()

    def settled_changes(self) -> list[Path]:
        """The files that have changed since `accept`, once saving has paused. It is cheap to call often."""
        if time.monotonic() < self._next_at:
            return []
        before, self._latest = self._latest, self._snapshot()
        return [] if _changes(before, self._latest) else _changes(self._loaded, self._latest)

    def accept(self) -> None:
        """Call it just before the files are imported again.

        Python trusts bytecode if the source has the same size, and the same time to the second, so it is removed.
        """
        self._latest = self._snapshot()
        for path in _changes(self._loaded, self._latest):
            if path.suffix == ".py":
                with suppress(OSError):
                    Path(cache_from_source(path)).unlink()
        self._loaded = self._latest

    def _snapshot(self) -> DirectorySnapshot:
        began = time.monotonic()
        snapshot = DirectorySnapshot(self._folder, listdir=self._list)
        now = time.monotonic()
        self._next_at = now + max(_QUIET_SECONDS, _IDLE_RATIO * (now - began))
        return snapshot

    def _list(self, folder: str | None) -> Iterator[os.DirEntry[str]]:
        with os.scandir(folder) as listing:
            entries = [entry for entry in listing if not entry.name.startswith(".")]
        is_ignored = folder == os.path.realpath(layout.root()) or any(entry.name in _MARKERS for entry in entries)
        for entry in () if is_ignored and folder != self._folder else entries:
            if entry.is_dir(follow_symlinks=False):
                if entry.name not in _IGNORED_FOLDERS:
                    yield entry
            elif entry.name.endswith(_SUFFIXES):
                yield entry


def _changes(old: DirectorySnapshot, new: DirectorySnapshot) -> list[Path]:
    diff = DirectorySnapshotDiff(old, new)
    moved = [path for pair in diff.files_moved for path in pair]
    return sorted(
        {Path(os.fsdecode(p)) for p in (*diff.files_created, *diff.files_modified, *diff.files_deleted, *moved)}
    )
