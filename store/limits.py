"""The limits on what is stored, as the environment sets them."""

import os
import re

from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.limits import Limits

_LIMIT_VARIABLES = {
    "payload_bytes": "LEDGERWORK_MAX_PAYLOAD_BYTES",
    "depth": "LEDGERWORK_MAX_DEPTH",
    "nodes": "LEDGERWORK_MAX_NODES",
    "items": "LEDGERWORK_MAX_ITEMS",
}


def find_limits(given: Limits | None = None) -> Limits:
    if given is not None:
        return given
    values = {}
    for name, variable in _LIMIT_VARIABLES.items():
        if text := os.environ.get(variable):
            if not re.fullmatch(r"\d{1,10}", text):
                raise InvalidValue(f"{variable} must be a whole number, not {text!r}.")
            values[name] = int(text)
    return Limits(**values)
