"""Signing keys as files: a private key that only its owner can read, and its public half beside it.

FILE       {"key_id":"key-3fa85f64","seed":"<32 bytes in base64>"}
FILE.pub   {"key_id":"key-3fa85f64","public_key":"<32 bytes in base64>"}
"""

import json
import os
import re
from base64 import b64decode, b64encode
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.governance.signatures import KEY_BYTES, Signer

SignerOrPath = Signer | str | os.PathLike[str]

KEY_VARIABLE = "LEDGERWORK_SIGNING_KEY"
# A key's file has about a hundred bytes. The limit keeps a wrong path, such as that of a dump, from being read whole.
_MAX_FILE_BYTES = 16 * 1024
_LINE_BREAK = re.compile(r"\s*[\r\n]\s*")


class _KeyFile(msgspec.Struct):
    key_id: str = ""
    seed: str = ""
    public_key: str = ""


def find_signer(given: SignerOrPath | None = None) -> Signer | None:
    """The given signer or the one in the given file, else the one in the file that the environment names, if any."""
    if isinstance(given, str | os.PathLike):
        if "seed" in (path := os.fspath(given)) and "{" in path:  # an error about the path would show the key
            raise InvalidValue("signer= takes the path of a key's file, and not its content.")
        return _read_signer(Path(path), f"signer= names {path}, which")
    if not isinstance(given, Signer | None):
        raise InvalidValue(f"signer= must be a Signer or the path of a private key, not {type(given).__name__}.")
    if given or not (path := os.environ.get(KEY_VARIABLE, "")):
        return given
    return _read_signer(Path(path), f"{KEY_VARIABLE} names {path}, which")


def read_signer(path: Path) -> Signer:
    """The private key in a file that `keygen` or `profile key` wrote."""
    return _read_signer(path, str(path))


def read_public_key(path: Path) -> bytes:
    """The 32 bytes of the public key in a `.pub` file, in a profile's entry for a key, or in bare base64."""
    found = _read(path, str(path))
    if found.seed:
        raise InvalidValue(
            f"{path} is a private key, which nobody else should see. Give its public half, {public_path(path)}."
        )
    if key := _key_bytes(found.public_key):
        return key
    raise InvalidValue(f"{path} is not a whole public key. Give the .pub file that `ledgerwork keygen` wrote.")


def public_path(path: Path) -> Path:
    return Path(f"{path}.pub")


def make_key(path: Path, owner: str = "key") -> Signer:
    """Write a new private key and its public half, or neither. A file that exists is never overwritten."""
    signer = Signer(f"{owner}-{os.urandom(4).hex()}", os.urandom(KEY_BYTES))
    files = [
        (path, 0o600, {"seed": b64encode(signer.seed).decode()}),
        (public_path(path), 0o644, {"public_key": signer.public_key}),
    ]
    with ExitStack() as undo:
        for target, mode, fields in files:
            try:
                with os.fdopen(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                    undo.callback(target.unlink)
                    file.write(msgspec.json.encode({"key_id": signer.key_id, **fields}) + b"\n")
                    file.flush()
                    os.fsync(file.fileno())
            except OSError as error:
                raise InvalidValue(f"The key cannot be written to {target}: {error.strerror}.") from None
        undo.pop_all()
    return signer


def _read_signer(path: Path, named: str) -> Signer:
    found = _read(path, named)
    if found.key_id and (seed := _key_bytes(found.seed)):
        return Signer(found.key_id, seed)
    if _key_bytes(found.public_key):
        raise InvalidValue(f"{named} is a public key, and cannot sign. Give the private key, the file without .pub.")
    raise InvalidValue(f"{named} is not a whole private key, as `ledgerwork keygen` writes one.")


def _read(path: Path, named: str) -> _KeyFile:
    """The fields of the file, which are empty if it is malformed. A mail may wrap them, and have text around them."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidValue(f"{named} cannot be read: {error.strerror}.") from None
    if len(data) <= _MAX_FILE_BYTES:
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            text = _LINE_BREAK.sub("", data.decode(json.detect_encoding(data))).strip()
            fields = text[text.find("{") : text.rfind("}") + 1]
            return msgspec.json.decode(fields, type=_KeyFile) if fields else _KeyFile(public_key=text)
    return _KeyFile()


def _key_bytes(text: str) -> bytes | None:
    with suppress(ValueError):
        if len(key := b64decode("".join(text.split()), validate=True)) == KEY_BYTES:
            return key
    return None
