"""Reports as JSON, with users' values unchanged."""

from dataclasses import is_dataclass
from datetime import UTC, datetime

import msgspec

from ledgerwork.core import payloads


def exact_json(value: object) -> bytes:
    """It takes plain data, dataclasses and datetimes, which it gives in UTC."""
    return msgspec.json.encode(_exact(value))


def _exact(value: object) -> object:
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: _exact(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_exact(item) for item in value]
    if isinstance(value, datetime):
        return value.astimezone(UTC)
    return msgspec.Raw(payloads.dump(value)) if isinstance(value, int) and value.bit_length() > 64 else value
