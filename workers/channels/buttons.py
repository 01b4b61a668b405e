"""A button's value: what it acts on, under an HMAC, so that a click can name nothing that we did not offer."""

import hmac
from typing import Literal

import msgspec

from ledgerwork.core.events.runs import StepId

Action = Literal["approve", "reject", "stop"]


class Button(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    """A stop button has the workflow and the requester. The others have the request's place and digest."""

    action: Action
    run_id: str
    workflow: str = ""
    requester: str = ""
    about: StepId | None = None
    digest: str | None = None


def seal(secret: str, button: Button) -> str:
    fields = msgspec.json.encode(button).decode()
    return f"{_mac(secret, fields)}{fields}"


def unseal(secret: str, value: str) -> Button | None:
    mac, fields = value[:64], value[64:]
    is_ours = hmac.compare_digest(mac.encode(), _mac(secret, fields).encode())
    return msgspec.json.decode(fields, type=Button) if is_ours else None


def _mac(secret: str, fields: str) -> str:
    """The prefix keeps it apart from all else that the secret signs."""
    return hmac.new(secret.encode(), f"ledgerwork button:{fields}".encode(), "sha256").hexdigest()
