"""A bundle as a folder of ordinary files."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from ledgerwork.core.errors import InvalidValue, Refused

# What a file manager leaves in a folder that was only looked at. No JSON or text that a person might trust.
_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")
_BUFFER_BYTES = 1024 * 1024


class NewFolder:
    def __init__(self, path: Path, undo: ExitStack) -> None:
        self._path, self._undo = path, undo
        self._files: list[IO[bytes]] = []

    def create(self, name: str) -> IO[bytes]:
        file = (self._path / name).open("xb", _BUFFER_BYTES)
        self._undo.callback(_discard, file, self._path / name)
        self._files.append(file)
        return file

    def sync(self) -> None:
        for file in self._files:
            file.flush()
            os.fsync(file.fileno())
        folder = os.open(self._path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def close(self) -> None:
        for file in self._files:
            file.close()


def _discard(file: IO[bytes], path: Path) -> None:
    with suppress(OSError):  # as when the disk is full
        file.close()
    path.unlink(missing_ok=True)


@contextmanager
def creating(path: Path) -> Iterator[NewFolder]:
    """A new folder, which only its owner may read, or an empty one. If the block fails, what it wrote is removed."""
    try:
        with ExitStack() as undo:
            if not path.exists():
                path.mkdir(mode=0o700, parents=True)
                undo.callback(_remove_if_empty, path)
            elif not path.is_dir() or any(path.iterdir()):
                raise InvalidValue(f"{path} exists, and is not an empty folder. A bundle overwrites nothing.")
            yield (folder := NewFolder(path, undo))
            folder.close()
            undo.pop_all()
    except OSError as error:
        raise Refused(f"The bundle cannot be written to {path}: {error.strerror}.") from None


def _remove_if_empty(path: Path) -> None:
    with suppress(OSError):
        path.rmdir()


class Folder:
    """Reads only the ordinary files that are directly in it. It follows no link, and waits for no pipe or device."""

    def __init__(self, path: Path) -> None:
        if not os.path.isdir(path):  # noqa: PTH112 (`Path.is_dir` raises for some names)
            raise InvalidValue(f"{path} is not a folder. Give the folder that `ledgerwork bundle` wrote.")
        self._path = path

    def names(self) -> Iterator[str]:
        with os.scandir(self._path) as entries:
            for entry in entries:
                is_litter = entry.name in _LITTER or entry.name.startswith("._")
                if not (is_litter and entry.is_file(follow_symlinks=False)):
                    yield entry.name

    def open(self, name: str) -> IO[bytes]:
        """`name` is one of the format's own, or a `FileName`, so it cannot lead out of the folder."""
        _check_ordinary(os.lstat(self._path / name))  # merely opening a device can have an effect
        with ExitStack() as undo:
            descriptor = os.open(self._path / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            undo.callback(os.close, descriptor)
            _check_ordinary(os.fstat(descriptor))  # it may have been replaced meanwhile
            undo.pop_all()
        return os.fdopen(descriptor, "rb", _BUFFER_BYTES)


def _check_ordinary(status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "it is a link, a folder, a pipe or a device, and not an ordinary file")
