"""A button's value: what it acts on. It is no secret, and gives no authority."""

from contextlib import suppress
from hashlib import sha256
from typing import Literal

import msgspec

from ledgerwork.core import payloads
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.names import is_name

Action = Literal["approve", "reject", "stop"]


class Button(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    """A stop button has the workflow and the requester.

    The others have the request's place, and digests of the parameters and the title that their card shows.
    """

    action: Action
    run_id: str
    workflow: str = ""
    requester: str = ""
    about: StepId | None = None
    digest: str | None = None
    title_digest: str | None = None


def encode(button: Button) -> str:
    return msgspec.json.encode(button).decode()


def decode(value: str) -> Button | None:
    """On a card that release 0.1.0 posted, an HMAC comes before the fields."""
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        button = msgspec.json.decode(value.lstrip("0123456789abcdef"), type=Button)
        if is_name(button.run_id) and (button.action == "stop" or (button.about and button.digest)):
            return button
    return None


def title_digest(title: object) -> str:
    return sha256(payloads.canonical(payloads.dump(title))).hexdigest()
