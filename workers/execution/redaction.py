"""Masking the secrets that a text quotes: as they are, in a URL, in a `repr`, or cut short."""

import re
from base64 import b64decode
from collections.abc import Iterator
from itertools import takewhile
from operator import eq
from typing import Any
from urllib.parse import quote, quote_plus

from ledgerwork.core import payloads, typed

# Masking anything shorter would garble a message, and so reveal the secret.
_SHORTEST = 4
# Without an ellipsis, it takes this many characters to recognise either end of a secret.
_SHORTEST_END = 16
_ELLIPSES = ("...", "…")


def without_secrets(record: bytes, given: list[Any]) -> bytes:
    """Mask each secret among the `given` values in an error, or in other JSON that only people read."""
    texts = [text for secret in typed.secrets_in(given) for text in _texts(secret) if len(text) >= _SHORTEST]
    if not texts:
        return record
    forms = {form for text in texts for form in (text, quote(text, safe=""), quote_plus(text), repr(text)[1:-1])}

    def masked(value: Any) -> Any:
        if isinstance(value, dict):  # an error is known by its `type`
            return {key: part if key == "type" and value is whole else masked(part) for key, part in value.items()}
        if isinstance(value, list):
            return [masked(part) for part in value]
        return _masked(value, forms) if isinstance(value, str) else value

    whole = payloads.decode(record)
    return payloads.dump(masked(whole))


def _texts(secret: Any) -> list[str]:
    if isinstance(secret, dict) and [*secret] == ["base64"]:
        return [secret["base64"], repr(b64decode(secret["base64"]))[2:-1]]
    if isinstance(secret, dict | list):
        return [text for part in (secret.values() if isinstance(secret, dict) else secret) for text in _texts(part)]
    return [] if secret is None or isinstance(secret, bool) else [str(secret)]


def _masked(text: str, forms: set[str]) -> str:
    spans: list[tuple[int, int]] = []
    backwards = text[::-1]
    for form in forms:
        spans += _beginnings(text, form)
        spans += [(len(text) - end, len(text) - start) for start, end in _beginnings(backwards, form[::-1])]
    pieces, reached = [], 0
    for start, end in sorted(spans):
        pieces += [text[reached:start], typed.MASK] if start >= reached else []
        reached = max(reached, end)
    return "".join(pieces) + text[reached:]


def _beginnings(text: str, form: str) -> Iterator[tuple[int, int]]:
    """Where the text has all of the form, or much of its beginning, or less of that and then an ellipsis."""
    pattern, at = re.compile(re.escape(form[:_SHORTEST])), 0
    while found := pattern.search(text, at):
        start = found.start()
        end = start + sum(takewhile(bool, map(eq, text[start : start + len(form)], form)))
        is_quote = end - start >= min(_SHORTEST_END, len(form)) or text.startswith(_ELLIPSES, end)
        if is_quote:
            yield start, end
        at = end if is_quote else start + 1
