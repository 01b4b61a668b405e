"""Signing keys, as files that only their owner can read."""

import os
from base64 import b64encode
from pathlib import Path

import msgspec

from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.governance.signatures import KEY_BYTES, Signer

KEY_VARIABLE = "LEDGERWORK_SIGNING_KEY"


def find_signer(given: Signer | None = None) -> Signer | None:
    """The given signer, else the one in the file that the environment names, if it names one."""
    if not isinstance(given, Signer | None):
        raise InvalidValue(f"signer= must be a Signer, not {type(given).__name__}.")
    if given or not (path := os.environ.get(KEY_VARIABLE)):
        return given
    try:
        return msgspec.json.decode(Path(path).read_bytes().removeprefix(b"\xef\xbb\xbf"), type=Signer)
    except OSError as error:
        raise InvalidValue(f"{KEY_VARIABLE} names {path}, which cannot be read: {error.strerror}.") from None
    except (msgspec.DecodeError, UnicodeError):
        raise InvalidValue(f"{KEY_VARIABLE} names {path}, which `ledgerwork profile key` did not make.") from None


def make_key(path: Path, key_id: str) -> Signer:
    """Write a new private key. A file that exists is never overwritten."""
    signer = Signer(key_id, os.urandom(KEY_BYTES))
    try:
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(msgspec.json.encode({"key_id": key_id, "seed": b64encode(signer.seed).decode()}) + b"\n")
    except OSError as error:
        raise InvalidValue(f"The key cannot be written to {path}: {error.strerror}.") from None
    return signer
