"""Slack as an `Adapter`."""

from __future__ import annotations

from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ledgerwork.api.context import Fail, Flake
from ledgerwork.core.extras import needs_extra
from ledgerwork.workers.channels import adapter
from ledgerwork.workers.channels.adapter import MayHaveSucceeded, Place
from ledgerwork.workers.channels.slack import cards, inbound, settings

if TYPE_CHECKING:
    from ledgerwork.workers.channels.slack.api import Api

# A dot in it would have Slack drop the metadata, with only a warning.
_EVENT_TYPE = "ledgerwork_notice"
# A message's time is by Slack's clock, and a notice's by the database's.
_SKEW_SECONDS = 300
_PAGE = 200


def connect(timeout: int | None = None) -> Api:
    with needs_extra("slack"):
        from ledgerwork.workers.channels.slack.api import Api
    return Api(settings.secret(settings.BOT_TOKEN), settings.api_url(), timeout)


def from_environment() -> adapter.Adapter:
    return Slack(connect(), settings.signing_secret())


def reader_from_environment() -> adapter.Reader:
    return SlackReader(settings.signing_secret())


class SlackReader:
    def __init__(self, secret: str | None) -> None:
        self._secret, self.checks_seals = secret, secret is not None

    def shows_whole(self, title: Any, params: Any) -> bool:
        return cards.shows_whole(title, params)

    def read(self, body: bytes) -> adapter.Click | adapter.Said:
        return inbound.read(body, self._secret)


class Slack(SlackReader):
    def __init__(self, api: Api, secret: str | None) -> None:
        super().__init__(secret)
        self._api = api

    def post(self, place: Place, content: adapter.Content, key: str) -> str:
        link = self._link(place.conversation, content.card) if isinstance(content, adapter.Reply) else None
        answer = self._api.call(
            "chat_postMessage",
            channel=place.conversation,
            thread_ts=place.thread,
            # Those who approve need not follow every thread.
            reply_broadcast=bool(place.thread) and isinstance(content, adapter.ApprovalCard),
            metadata={"event_type": _EVENT_TYPE, "event_payload": {"outbox_id": key}},
            unfurl_links=False,
            unfurl_media=False,
            **cards.posted(content, link),
        )
        return str(answer["ts"] or _unreadable())

    def find(self, place: Place, key: str, since: datetime) -> str | None:
        method = "conversations_replies" if place.thread else "conversations_history"
        where = {"ts": place.thread} if place.thread else {}
        terms = {"oldest": f"{since.timestamp() - _SKEW_SECONDS:.6f}", "include_all_metadata": True, "limit": _PAGE}
        cursor = None
        while True:
            page = self._api.call(method, channel=place.conversation, cursor=cursor, **where, **terms)
            for message in page["messages"]:
                # Members can read metadata, and other apps can copy it.
                if _key_of(message) == key and message.get("bot_id") == self._bot_id:
                    return str(message["ts"])
            if not (cursor := (page["response_metadata"] or {}).get("next_cursor")):
                return _unreadable() if page["has_more"] else None

    def close(self, conversation: str, message: str, card: adapter.Card | None, ending: adapter.Ending) -> None:
        try:
            self._api.call("chat_update", channel=conversation, ts=message, **cards.closed(card, ending))
        except Fail as refusal:
            if refusal.reason != "message_not_found":  # one that has been deleted has no buttons
                raise

    @cached_property
    def _bot_id(self) -> str:
        return str(self._api.call("auth_test")["bot_id"] or _unreadable())

    def _link(self, conversation: str, message: str | None) -> str | None:
        """A reply is worth sending without its link."""
        if message:
            with suppress(Fail, Flake, MayHaveSucceeded):
                answer = self._api.call("chat_getPermalink", channel=conversation, message_ts=message)
                link: str | None = answer["permalink"]
                return link
        return None


def _key_of(message: dict[str, Any]) -> object:
    return ((message.get("metadata") or {}).get("event_payload") or {}).get("outbox_id")


def _unreadable() -> Any:
    raise MayHaveSucceeded("Slack's answer lacks a field that it always has.")
