"""Reading printed checkpoints from a file, however it was saved."""

import json
from pathlib import Path

from ledgerwork.core.checkpoints.statement import Checkpoint, find_checkpoints
from ledgerwork.core.errors import InvalidValue
from ledgerwork.store.checkpoints.mail import text_of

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
    if not (found := find_checkpoints(text_of(data), str(path))):
        raise InvalidValue(f"{path} holds no checkpoint, as `ledgerwork checkpoint` prints one.")
    return found
