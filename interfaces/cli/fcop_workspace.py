"""Reads an FCoP workspace from the disk. It writes nothing and follows no link."""

import os
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from watchdog import events
from watchdog.observers import Observer

from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.formats.fcop import FOLDERS, is_document
from ledgerwork.core.governance import MAX_SOURCE_BYTES

# A half-written file would be stored for good, so a file counts only once it is unchanged for this long.
SETTLE_SECONDS = 0.5
# How many times to wait for the folder to stop changing. After that, the files that keep changing are left out.
_MAX_WAITS = 6
_MAX_DEPTH = 32
_PLACES = ("fcop", "docs/agents", ".")
_MARKS = ("fcop.json", "_lifecycle", "tasks", "log/tasks")
_LINK = "it is a link, and links are not followed"
_NO_FOLLOW = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK

_Stamp = tuple[int, int, int]  # inode, size, ctime


@dataclass
class Scan:
    """Paths are relative to the workspace."""

    files: dict[str, bytes] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # why a file or folder could not be read
    ignored: list[str] = field(default_factory=list)  # files whose names are not those of documents
    stamps: dict[str, _Stamp] = field(default_factory=dict, compare=False)


def find_workspace(folder: Path) -> Path:
    """The workspace that `folder` is, or holds."""
    if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises when access is denied)
        raise InvalidValue(f"{folder} is not a folder.")
    base = folder.resolve()
    for place in _PLACES:
        root = base / place
        if any(os.path.lexists(root / mark) for mark in _MARKS):
            if not root.resolve().is_relative_to(base):
                raise InvalidValue(f"{folder / place} is a link out of {folder}. To import it, give {root.resolve()}.")
            return root.resolve()
    raise InvalidValue(
        f"{folder} holds no FCoP workspace: there is no fcop.json, _lifecycle/ or tasks/ in it, "
        "in its fcop/ or in its docs/agents/."
    )


def scan(root: Path, last: Scan | None = None) -> Scan:
    """Read the workspace once it has stopped changing. Files unchanged since `last` are not read again."""
    found = _scan_once(root, last or Scan())
    if last and found.stamps == last.stamps:
        return found
    for _ in range(_MAX_WAITS):
        time.sleep(SETTLE_SECONDS)
        before, found = found, _scan_once(root, found)
        if found.stamps == before.stamps:
            return found
    for path in [path for path, stamp in found.stamps.items() if before.stamps.get(path) != stamp]:
        del found.files[path], found.stamps[path]
        found.skipped[path] = "it is still being written"
    return found


def _scan_once(root: Path, last: Scan) -> Scan:
    """Each name is opened relative to its folder's descriptor, so swapping a folder for a link has no effect."""
    found = Scan()

    def visit(name: str, folder: int, path: str) -> None:
        try:
            status = os.stat(name, dir_fd=folder, follow_symlinks=False)
            if stat.S_ISLNK(status.st_mode):
                found.skipped[path] = _LINK
            elif stat.S_ISDIR(status.st_mode):
                enter(name, folder, path)
            elif not is_document(path):
                found.ignored.append(path)
            elif not stat.S_ISREG(status.st_mode):
                found.skipped[path] = "it is not a regular file"
            elif status.st_size > MAX_SOURCE_BYTES:
                found.skipped[path] = f"it has {status.st_size:,} bytes and the limit is {MAX_SOURCE_BYTES:,}"
            else:
                stamp = (status.st_ino, status.st_size, status.st_ctime_ns)
                found.files[path] = last.files[path] if last.stamps.get(path) == stamp else _read(name, folder)
                found.stamps[path] = stamp
        except FileNotFoundError:
            pass  # an empty folder that Git dropped, or a file that has just moved
        except OSError as error:
            found.skipped[path] = f"it cannot be read: {error.strerror}"

    def enter(name: str, parent: int, path: str) -> None:
        if path.count("/") >= _MAX_DEPTH:
            found.skipped[path] = f"it is more than {_MAX_DEPTH} folders deep"
            return
        with _opened(name, parent) as folder:
            for each in sorted(os.listdir(folder)):  # noqa: PTH208 (it is a descriptor)
                if not each.startswith("."):
                    visit(each, folder, f"{path}/{os.fsencode(each).decode(errors='backslashreplace')}")

    try:
        with _opened(root, None) as top:
            for name in FOLDERS:
                visit(name, top, name)
    except OSError as error:
        found.skipped["."] = f"it cannot be read: {error.strerror}"
    return found


@contextmanager
def _opened(name: str | Path, parent: int | None) -> Iterator[int]:
    descriptor = os.open(name, _NO_FOLLOW | os.O_DIRECTORY, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _read(name: str, folder: int) -> bytes:
    with os.fdopen(os.open(name, _NO_FOLLOW, dir_fd=folder), "rb") as file:
        return file.read(MAX_SOURCE_BYTES)


@contextmanager
def file_events(root: Path, on_failure: Callable[[OSError], None]) -> Iterator[threading.Event]:
    """An event that is set when something under `root` may have changed. It can miss changes."""
    changed = threading.Event()

    class Handler(events.FileSystemEventHandler):
        def on_any_event(self, event: events.FileSystemEvent) -> None:
            changed.set()

    # Not the events for opening and reading, which our own scan would cause.
    wanted = [events.FileCreatedEvent, events.FileDeletedEvent, events.FileModifiedEvent, events.FileMovedEvent]
    wanted += [events.DirCreatedEvent, events.DirDeletedEvent, events.DirMovedEvent]
    observer = Observer()
    try:
        observer.schedule(Handler(), str(root), recursive=True, event_filter=wanted)
        observer.start()
    except OSError as error:
        on_failure(error)
    try:
        yield changed
    finally:
        observer.stop()
