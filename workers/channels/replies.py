"""Answering a click or a message in its thread."""

from typing import NamedTuple

from ledgerwork.api.authoring.channels import Chat
from ledgerwork.core.events.channels import Audience, Verdict
from ledgerwork.core.runs.commands import Handle
from ledgerwork.workers.channels import subscribers
from ledgerwork.workers.channels.adapter import Place


class Replies(NamedTuple):
    channel: str
    declared: Chat

    def tell(self, verdict: Verdict, place: Place, run_id: str | None, text: str) -> Handle:
        return Handle(verdict, run_id, text, reply_to=self.audience(place, run_id or ""))

    def audience(self, place: Place, root: str | None) -> Audience:
        return subscribers.audience(self.channel, self.declared, *place, root)


def stranger(user: str) -> str:
    return f"The user {user} is mapped to no identity, so nothing changed."
