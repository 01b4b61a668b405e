"""The file of stream heads that `audit --save` writes and `audit --against` reads. It is JSON lines:

    {"format":"ledgerwork-heads","version":1,"saved_at":"..."}
    {"stream":"run/order-42","seq":9,"hash":"..."}
    {"streams":1,"sha256":"..."}

A mismatch quarantines a stream for good, so a damaged file must not be mistaken for a damaged log. The last
line has a count and a digest of the heads. It detects accidents, and is not a signature.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Annotated, Self, TextIO, TypeVar

import msgspec

from ledgerwork.core.errors import InvalidValue, Refused
from ledgerwork.core.events.chain import Head
from ledgerwork.engine.engine import Engine
from ledgerwork.store import log

FORMAT, VERSION = "ledgerwork-heads", 1
_HEADS_PER_QUERY = 2000

Heads = Iterator[tuple[str, Head]]
S = TypeVar("S", bound=msgspec.Struct)


class _Header(msgspec.Struct):
    format: str
    version: int
    saved_at: str = ""


class _Line(msgspec.Struct):
    stream: Annotated[str, msgspec.Meta(pattern=r"^[^\x00]*$")]
    seq: Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]
    hash: Annotated[str, msgspec.Meta(pattern=r"^(?:[0-9a-f]{2})*$")]


class _Trailer(msgspec.Struct):
    streams: int
    sha256: str


class _Checksum:
    def __init__(self) -> None:
        self._count, self._digest = 0, sha256()

    def add(self, line: _Line) -> None:
        self._count += 1
        self._digest.update(f"{line.stream}\0{line.seq}\0{line.hash}\0".encode())

    def trailer(self) -> _Trailer:
        return _Trailer(self._count, self._digest.hexdigest())


@contextmanager
def _file_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidValue(f"The heads cannot be {doing}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InvalidValue(f"The heads cannot be {doing}: it is not UTF-8 text. Save it as UTF-8.") from None


class Writer:
    """Writes to a temporary file beside `path`, which `finish` renames atomically."""

    def __init__(self, path: Path) -> None:
        self._path, self._checksum, self._doing = path, _Checksum(), f"saved in {path}"
        with _file_errors(self._doing):
            if path.exists() and not path.is_file():
                raise InvalidValue(f"The heads cannot be saved in {path}: it is not a regular file.")
            self._draft = path.resolve().with_name(f".heads-{os.urandom(6).hex()}.tmp")
            self._file = self._draft.open("xb")
        self._write(_Header(FORMAT, VERSION, datetime.now(UTC).isoformat(timespec="seconds")))

    def add(self, stream: str, head: Head) -> None:
        line = _Line(stream, head.seq, head.hash.hex())
        self._checksum.add(line)
        self._write(line)

    def finish(self, *, replace: bool) -> Path:
        """Rename the file and return its path. Unless `replace`, an existing file is kept as evidence."""
        path = self._path if replace or not self._path.exists() else Path(f"{self._path}.failed")
        self._write(self._checksum.trailer())
        with _file_errors(self._doing):
            self._file.flush()
            os.fsync(self._file.fileno())
            self._draft.replace(path.resolve())
        return path

    def _write(self, line: msgspec.Struct) -> None:
        with _file_errors(self._doing):
            self._file.write(msgspec.json.encode(line) + b"\n")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._draft.unlink(missing_ok=True)
        with suppress(OSError):  # only an abandoned draft can have anything left to flush
            self._file.close()


@contextmanager
def reading(path: Path) -> Iterator[Heads]:
    """Yield the heads. Damage may raise only at the end of the file, so act on no head before then."""
    with _file_errors(f"read from {path}"):
        file = path.open(encoding="utf-8-sig")
    with file:
        yield _heads(path, file)


def _heads(path: Path, file: TextIO) -> Heads:
    def damaged(problem: str) -> InvalidValue:
        return InvalidValue(
            f"{path} {problem}. Nothing was audited. Use an intact file from `ledgerwork audit --save`."
        )

    checksum, lines = _Checksum(), ((number, text) for number, text in enumerate(file, 1) if text.strip())
    with _file_errors(f"read from {path}"):
        header = _decode(next(lines, (0, ""))[1], _Header)
        if header is None or header.format != FORMAT:
            raise damaged("does not begin as a file of heads does")
        if header.version != VERSION:
            raise InvalidValue(f"{path} has version {header.version}, and this release reads {VERSION}. Upgrade.")
        for number, text in lines:
            if line := _decode(text, _Line):
                checksum.add(line)
                yield line.stream, Head(line.seq, bytes.fromhex(line.hash))
            elif not (trailer := _decode(text, _Trailer)):
                raise damaged(f"is malformed or cut short at line {number}")
            elif trailer != checksum.trailer():
                raise damaged("has been changed: its heads do not match the count and digest in its last line")
            elif extra := next(lines, None):
                raise damaged(f"goes on after its end, at line {extra[0]}")
            else:
                return
    raise damaged("is cut short: its last line is missing")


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
