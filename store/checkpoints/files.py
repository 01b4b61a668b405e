"""Reading printed checkpoints from a file, however it was saved."""

import json
from email import message_from_bytes
from pathlib import Path

from ledgerwork.core.checkpoints.statement import Checkpoint, find_checkpoints
from ledgerwork.core.errors import InvalidValue

# Room for the checkpoints of ninety years of nights.
MAX_FILE_BYTES = 16 * 1024 * 1024


def read_checkpoints(path: Path) -> list[Checkpoint]:
    """There is at least one. The text around them, such as the rest of a mail, is ignored."""
    try:
        with path.open("rb") as file:
            return checkpoints_in(file.read(MAX_FILE_BYTES + 1), path)
    except OSError as error:
        raise InvalidValue(f"{path} cannot be read: {error.strerror}.") from None


def checkpoints_in(data: bytes, path: Path) -> list[Checkpoint]:
    text = data.decode(json.detect_encoding(data), "replace")
    if '"ledgerwork-heads"' in text[:100]:
        raise InvalidValue(f"{path} is a file of saved heads, which only `audit --against` reads, and only in UTF-8.")
    if len(data) > MAX_FILE_BYTES:
        raise InvalidValue(f"{path} has more than {MAX_FILE_BYTES:,} bytes, so it is no file of checkpoints.")
    if not (found := find_checkpoints(_unpacked(data) or text, str(path))):
        raise InvalidValue(f"{path} holds no checkpoint, as `ledgerwork checkpoint` prints one.")
    return found


def _unpacked(data: bytes) -> str:
    """The decoded parts, if the file is a whole mail as it was sent."""
    try:
        mail = message_from_bytes(data)
        parts = [part.get_payload(decode=True) for part in mail.walk()] if "MIME-Version" in mail else []
    except RecursionError:
        return ""
    return "\n".join(part.decode(errors="replace") for part in parts if isinstance(part, bytes))
