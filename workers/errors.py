"""An exception as a payload. This never fails, whatever the exception holds."""

import re
import traceback
from base64 import b64decode
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus

from ledgerwork.api import programs
from ledgerwork.api.context import Fail, Flake
from ledgerwork.core import payloads, typed
from ledgerwork.core.names import shorten, well_formed

# Enough for any message that a person would read. Both ends are kept, since causes are at the end.
LONGEST_TEXT = 16_000
_MOST_MEMBERS = 4
# To mask anything shorter would garble a message, and show by that what the secret is.
_SHORTEST_SECRET = 4
_OUR_CODE = (str(Path(__file__).parent), programs.__file__)


def record(error: BaseException, reason: str = "error", *, with_traceback: bool = True) -> bytes:
    """A group is known by what it holds. If that is of several kinds, the first that is no verdict comes first."""
    first, *others = held = sorted(members(error), key=lambda member: isinstance(member, Fail | Flake))
    also = "".join(f"; {_said(other)}" for other in others[:_MOST_MEMBERS])
    fields = {"type": _text(lambda: type(first).__name__), "message": _text(lambda: first) + also, "reason": reason}
    if all(isinstance(member, Fail) for member in held):
        given = {name: getattr(first, name, None) for name in ("reason", "note", "target")}
        fields |= {name: _text(lambda: value) for name, value in given.items() if value is not None}  # noqa: B023
    if with_traceback:
        fields["traceback"] = _text(lambda: _traceback(error))
    return payloads.dump(fields)


def _said(error: BaseException) -> str:
    return f"{_text(lambda: type(error).__name__)}: {_text(lambda: error)}"


def members(error: BaseException) -> list[BaseException]:
    """The exception itself, or all that a group holds, however deep."""
    if not isinstance(error, BaseExceptionGroup):
        return [error]
    return [member for each in error.exceptions for member in members(each)]


def without_secrets(error: bytes, given: list[Any]) -> bytes:
    """A message may quote a secret that the step was given, as it is, in a URL or in a `repr`."""
    texts = [text for secret in typed.secrets_in(given) for text in _texts(secret) if len(text) >= _SHORTEST_SECRET]
    if not texts:
        return error
    forms = {form for text in texts for form in (text, quote(text, safe=""), quote_plus(text), repr(text)[1:-1])}
    pattern = re.compile("|".join(map(re.escape, sorted(forms, key=len, reverse=True))))

    def masked(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: each if key in ("type", "classes") else masked(each) for key, each in part.items()}
        if isinstance(part, list):
            return [masked(each) for each in part]
        return pattern.sub(typed.MASK, part) if isinstance(part, str) else part

    return payloads.dump(masked(payloads.decode(error)))


def _texts(secret: Any) -> list[str]:
    if isinstance(secret, dict) and [*secret] == ["base64"]:
        return [secret["base64"], repr(b64decode(secret["base64"]))[2:-1]]
    if isinstance(secret, dict | list):
        return [text for part in (secret.values() if isinstance(secret, dict) else secret) for text in _texts(part)]
    return [] if secret is None or isinstance(secret, bool) else [str(secret)]


def _traceback(error: BaseException) -> str:
    """From the user's first frame. With none, our last is kept, unless all it did was pass on an agent's verdict."""
    frames, is_verdict = error.__traceback__, isinstance(error, Fail | Flake)
    while frames and (frames.tb_next or is_verdict) and frames.tb_frame.f_code.co_filename.startswith(_OUR_CODE):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def _text(source: Callable[[], object]) -> str:
    try:
        return well_formed(shorten(str(source()), LONGEST_TEXT))
    except BaseException as failure:
        return f"<unprintable: reading it raised {type(failure).__name__}>"
