"""The files that `audit --save` writes and `audit --against` reads.

A file of saved heads is a checkpoint that nobody has signed, together with its leaves, so it needs neither a key nor
the tables of checkpoints. It is JSON lines:

    {"format":"ledgerwork-heads","version":2,"saved_at":"...","horizon":"..."}
    {"stream":"run/order-42","seq":9,"hash":"..."}
    {"format":"ledgerwork-checkpoint",...,"size":1,"root":"...",...}

A mismatch quarantines a stream for good, so a damaged file must not be mistaken for a damaged log. The root detects
that, and `horizon` repeats `complete_until`, which the root does not cover. A file of version 1 ends in a count and a
plain digest instead.
"""

import os
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256
from io import TextIOWrapper
from itertools import islice
from pathlib import Path
from typing import Self, TypeVar

import msgspec

from ledgerwork.core.checkpoints import proof
from ledgerwork.core.checkpoints.leaves import Leaf
from ledgerwork.core.checkpoints.merkle import Frontier
from ledgerwork.core.checkpoints.proof import BadProof, Entry
from ledgerwork.core.checkpoints.statement import Checkpoint, spell_time
from ledgerwork.core.durations import from_datetime
from ledgerwork.core.errors import InvalidValue, Refused
from ledgerwork.core.events.chain import Head
from ledgerwork.engine.engine import Engine
from ledgerwork.projections.verify.coverage import Coverage
from ledgerwork.store import log
from ledgerwork.store.checkpoints.files import MAX_FILE_BYTES, checkpoints_in

FORMAT, VERSION = "ledgerwork-heads", 2
_HEADS_PER_QUERY = 2000
_MOST_BLANK_LINES = 10  # before the header

Heads = Iterator[tuple[str, Head]]
S = TypeVar("S", bound=msgspec.Struct)


class _Header(msgspec.Struct):
    format: str
    version: int
    saved_at: str = ""
    horizon: str = spell_time(0)


class _FirstTrailer(msgspec.Struct):
    streams: int
    sha256: str


@contextmanager
def _file_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidValue(f"The heads cannot be {doing}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InvalidValue(f"The heads cannot be {doing}: it is not UTF-8 text. Save it as UTF-8.") from None


class Writer:
    """Writes to a temporary file beside `path`, which `finish` renames atomically.

    `complete_until` gives a time before which every event has committed. It is asked before any head is read.
    """

    def __init__(self, path: Path, complete_until: Callable[[], int] = lambda: 0) -> None:
        self._path, self._tree, self._doing = path, Frontier(), f"saved in {path}"
        with _file_errors(self._doing):
            if path.exists() and not path.is_file():
                raise InvalidValue(f"The heads cannot be saved in {path}: it is not a regular file.")
        self._horizon = complete_until()
        with _file_errors(self._doing):
            self._draft = path.resolve().with_name(f".heads-{os.urandom(6).hex()}.tmp")
            self._file = self._draft.open("xb")
        self._saved_at = datetime.now(UTC)
        header = _Header(FORMAT, VERSION, self._saved_at.isoformat(timespec="seconds"), spell_time(self._horizon))
        self._write(msgspec.json.encode(header))

    def add(self, stream: str, head: Head) -> None:
        leaf = Leaf(stream, *head)
        self._tree.add(0, leaf.digest())
        self._write(proof.encode(leaf))

    def finish(self, *, replace: bool) -> Path:
        """Rename the file and return its path. Unless `replace`, an existing file is kept as evidence."""
        path = self._path if replace or not self._path.exists() else Path(f"{self._path}.failed")
        self._write(proof.encode(Checkpoint.after(None, self._tree, from_datetime(self._saved_at), self._horizon)))
        with _file_errors(self._doing):
            self._file.flush()
            os.fsync(self._file.fileno())
            self._draft.replace(path.resolve())
        return path

    def _write(self, line: bytes) -> None:
        with _file_errors(self._doing):
            self._file.write(line + b"\n")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._draft.unlink(missing_ok=True)
        with suppress(OSError):  # only an abandoned draft can have anything left to flush
            self._file.close()


@contextmanager
def reading(path: Path, coverage: Coverage | None = None) -> Iterator[Heads | list[Checkpoint]]:
    """Yield the saved heads, or the printed checkpoints. The file is read once, since it may be a pipe.

    Damage may raise only after the last of the heads, so act on none before then.
    """
    with _file_errors(f"read from {path}"):
        file = path.open("rb")
    with file:
        with _file_errors(f"read from {path}"):
            start = b""
            for line in islice(iter(partial(file.readline, MAX_FILE_BYTES), b""), _MOST_BLANK_LINES):
                if (start := start + line).removeprefix(BOM_UTF8).strip():
                    break
            header = _decode(start.decode("utf-8-sig", "replace"), _Header)
            if header is None or header.format != FORMAT:
                header, start = None, start + file.read(MAX_FILE_BYTES)
        if header is None:
            yield checkpoints_in(start, path)
        elif not 1 <= header.version <= VERSION:
            raise InvalidValue(f"{path} has version {header.version}, and this release reads {VERSION}. Upgrade.")
        else:
            with TextIOWrapper(file, "utf-8") as text:
                yield _heads(path, enumerate(text, start.count(b"\n") + 1), header, coverage)


def _heads(path: Path, numbered: Iterable[tuple[int, str]], header: _Header, coverage: Coverage | None) -> Heads:
    lines = ((number, text) for number, text in numbered if text.strip())
    entries = proof.checked(_entries(lines, header)) if header.version > 1 else _first_entries(lines)
    entries = coverage.noting(entries) if coverage else entries
    try:
        with _file_errors(f"read from {path}"):
            yield from ((entry.stream, entry.head) for entry in entries if isinstance(entry, Leaf))
            if extra := next(lines, None):
                raise BadProof(f"it goes on after its end, at line {extra[0]}")
    except BadProof as error:
        raise InvalidValue(
            f"{path} is damaged: {error}. Nothing was audited. Use an intact file from `ledgerwork audit --save`."
        ) from None


def _entries(lines: Iterator[tuple[int, str]], header: _Header) -> Iterator[Entry]:
    for number, text in lines:
        if not isinstance(entry := proof.decode(text), Leaf | Checkpoint):
            raise BadProof(f"it is malformed or cut short at line {number}")
        yield entry
        if isinstance(entry, Checkpoint):
            if entry.complete_until != header.horizon:
                raise BadProof("its first and last lines differ in `complete_until`")
            return
    raise BadProof("it is cut short, and its last line is missing")


def _first_entries(lines: Iterator[tuple[int, str]]) -> Iterator[Entry]:
    """The leaves of a file of version 1."""
    digest = sha256()
    for count, (number, text) in enumerate(lines):
        if isinstance(leaf := proof.decode(text), Leaf):
            digest.update(f"{leaf.stream}\0{leaf.seq}\0{leaf.hash.hex()}\0".encode())
            yield leaf
        elif not (trailer := _decode(text, _FirstTrailer)):
            raise BadProof(f"it is malformed or cut short at line {number}")
        elif trailer != _FirstTrailer(count, digest.hexdigest()):
            raise BadProof("the heads do not match the count and digest in its last line")
        else:
            return
    raise BadProof("it is cut short, and its last line is missing")


def _decode(text: str, kind: type[S]) -> S | None:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError):
        return None


def of_this_log(engine: Engine, saved: Iterable[tuple[str, Head]]) -> Heads:
    """Yield the saved heads, and raise at the end if the log has none of them.

    Another database's file would otherwise quarantine every stream that it names.
    """
    remaining, total, recognised = iter(saved), 0, False
    while heads := list(islice(remaining, _HEADS_PER_QUERY)):
        total += len(heads)
        if not recognised:
            hashes = engine.read(partial(log.hashes_at, places=[(stream, head.seq) for stream, head in heads]))
            recognised = any(hashes.get(stream) == head.hash for stream, head in heads)
        yield from heads
    if total and not recognised:
        raise Refused(
            f"The audit failed: not one of the {total:,} saved heads is in this log. Either the file is of another "
            "database or schema, or the whole log has been replaced. Nothing was quarantined."
        )
