"""Slack's two kinds of request, each with a parser of its own.

Only the fields that are declared here are ever read, so `response_url`, `trigger_id` and tokens go no further.
A click is stored under a seal, an HMAC with the signing secret, since any worker's role can store a request too.
"""

import hmac
import re
from hashlib import sha256
from typing import Annotated, TypeVar
from urllib.parse import parse_qs

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from ledgerwork.api.authoring.channels import SLACK
from ledgerwork.core.errors import InvalidValue, LedgerworkError
from ledgerwork.core.events.channels import Received
from ledgerwork.workers.channels import adapter, buttons
from ledgerwork.workers.channels.adapter import Arrival, Place
from ledgerwork.workers.channels.slack.cards import ACTIONS, LONGEST_NOTE, NOTE

T = TypeVar("T")
Id = Annotated[str, Meta(pattern=r"\A[\w.:-]{1,64}\Z")]
Name = Annotated[str, Meta(max_length=255)]

_MENTION = re.compile(r"<@\w+(\|[^<>]*)?>")
_ANY_NAME = re.compile(r"<[@!][^<>]*>")  # of a user, a group or everyone
_ADDRESS = re.compile(rf" ?{_MENTION.pattern}[\s:,]*")


class _Typed(Struct):
    type: Name


class _Named(Struct):
    id: Id


class _Container(Struct):
    message_ts: Id | None = None
    thread_ts: Id | None = None


class _Element(Struct):
    action_id: str | None = None
    value: str | None = None


class _Block(Struct):
    elements: list[_Element] = []


class _Card(_Container):
    """The message as Slack has it, whatever the person's own program has claimed to press."""

    blocks: list[_Block] = []


class _Action(Struct):
    action_id: Name
    action_ts: Id
    block_id: Name | None = None
    value: Annotated[str, Meta(max_length=3000)] | None = None


class _State(Struct):
    """What the message's input fields hold, by block id and action id."""

    values: dict[str, dict[str, msgspec.Raw]] = {}


class _Typing(Struct):
    value: Annotated[str, Meta(max_length=LONGEST_NOTE)] | None = None


class _Actions(Struct):
    user: _Named
    actions: Annotated[list[_Action], Meta(min_length=1, max_length=25)]
    api_app_id: Id | None = None
    team: _Named | None = None
    channel: _Named | None = None
    container: _Container = msgspec.field(default_factory=_Container)
    message: _Card = msgspec.field(default_factory=_Card)
    state: _State | None = None


class _Challenge(Struct):
    challenge: str


class _Callback(Struct):
    event_id: Id
    event: msgspec.Raw
    team_id: Id | None = None


class _Message(Struct):
    channel: Id
    ts: Id
    user: Id | None = None
    text: str | None = None
    thread_ts: Id | None = None
    subtype: str | None = None
    bot_id: str | None = None
    edited: msgspec.Raw = msgspec.Raw()


class KeptClick(Struct, tag="block_actions", omit_defaults=True):
    api_app_id: str | None
    team: str | None
    user: str
    channel: str | None
    message_ts: str | None
    thread_ts: str | None
    action: _Action
    note: str | None = None
    seal: str | None = None

    @property
    def key(self) -> tuple[str, ...]:
        return self.team or "", self.user, self.action.action_id, self.action.action_ts


class KeptMessage(Struct, tag="event_callback"):
    team: str | None
    user: str
    channel: str
    ts: str
    thread_ts: str | None
    text: str
    addressed: bool


def is_certificate_check(body: bytes) -> bool:
    """Slack does not sign these. They ask for nothing but a 200."""
    return b"ssl_check=1" in body.split(b"&", 2)[:2]


def parse_interactivity(body: bytes, secret: str) -> list[Arrival]:
    form = parse_qs(body.decode())
    payload = form.get("payload", [""])[0]
    kind = _decode(payload, _Typed).type
    if kind != "block_actions":
        return [_unhandled((sha256(body).hexdigest(),), "the payload type", kind)]
    clicked = _decode(payload, _Actions)
    return [_click(clicked, action, secret) for action in clicked.actions if action.action_id != NOTE]


def _click(clicked: _Actions, action: _Action, secret: str) -> Arrival:
    team, channel = (named.id if named else None for named in (clicked.team, clicked.channel))
    ts, thread = clicked.container.message_ts, clicked.container.thread_ts or clicked.message.thread_ts
    known = action.action_id in ACTIONS.values() and channel and ts
    offered = any(_Element(action.action_id, action.value) in block.elements for block in clicked.message.blocks)
    action = action if known and offered else replace(action, value=None)
    note = _note(clicked) if known else None
    kept = KeptClick(clicked.api_app_id, team, clicked.user.id, channel, ts, thread, action, note)
    if not known:
        return _unhandled(kept.key, "the action", action.action_id, msgspec.json.encode(kept))
    button, sealed = _button(action), msgspec.json.encode(replace(kept, seal=_seal(kept, secret)))
    return Arrival(kept.key, Received(SLACK, button.run_id, button.about) if button else Received(SLACK), sealed)


def _note(clicked: _Actions) -> str | None:
    """What the person had typed on the card when they pressed its button."""
    blocks = clicked.state.values.values() if clicked.state else ()
    typed = next((_decode(fields[NOTE], _Typing).value for fields in blocks if NOTE in fields), None)
    return (typed or "").strip() or None


def parse_event(body: bytes) -> tuple[list[Arrival], str | None]:
    """Returns what to store, and the challenge to echo. Of a message that is not for us, no text is stored."""
    kind = _decode(body, _Typed).type
    if kind == "url_verification":
        return [], _decode(body, _Challenge).challenge
    if kind != "event_callback":
        return [_unhandled((sha256(body).hexdigest(),), "the payload type", kind)], None
    callback = _decode(body, _Callback)
    key, kind = (callback.event_id,), _decode(callback.event, _Typed).type
    if kind not in ("app_mention", "message"):
        return [_unhandled(key, "the event", kind)], None
    said = _decode(callback.event, _Message)
    if not said.user or said.bot_id or said.edited or said.subtype not in (None, "thread_broadcast", "file_share"):
        return [], None
    text, addressed = said.text or "", kind == "app_mention"
    thread = said.thread_ts if said.thread_ts != said.ts else None
    # A message that mentions us comes a second time, as a mention.
    if not (addressed or (thread and not _MENTION.search(text))):
        return [], None
    text, overheard = (text, None) if addressed else ("stop", _unescaped(_ANY_NAME.sub(" ", text)))
    kept = KeptMessage(callback.team_id, said.user, said.channel, said.ts, thread, text, addressed)
    return [Arrival(key, Received(SLACK), msgspec.json.encode(kept), overheard)], None


def read(body: bytes, secret: str | None) -> adapter.Click | adapter.Said:
    kept: KeptClick | KeptMessage = msgspec.json.decode(body, type=KeptClick | KeptMessage)
    if isinstance(kept, KeptClick):
        if not (kept.channel and kept.message_ts):
            raise LedgerworkError("The stored click names no message.")
        place = Place(kept.channel, kept.thread_ts or kept.message_ts)
        is_sealed = secret is not None and hmac.compare_digest((kept.seal or "").encode(), _seal(kept, secret).encode())
        return adapter.Click(kept.user, place, kept.message_ts, _button(kept.action), kept.note, kept.key, is_sealed)
    text, plain = _unescaped(_ADDRESS.sub(" ", kept.text, count=1)), _unescaped(_ANY_NAME.sub(" ", kept.text))
    place = Place(kept.channel, kept.thread_ts or kept.ts)
    return adapter.Said(kept.user, place, text, kept.addressed, kept.thread_ts is not None, plain)


def _unescaped(text: str) -> str:
    return text.strip().replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _seal(click: KeptClick, secret: str) -> str:
    """The prefix keeps it apart from what Slack signs with the same secret."""
    fields = msgspec.json.encode(replace(click, seal=None))
    return hmac.new(secret.encode(), b"ledgerwork click:" + fields, "sha256").hexdigest()


def _button(action: _Action) -> buttons.Button | None:
    button = buttons.decode(action.value or "")
    return button if button and ACTIONS[button.action] == action.action_id else None


def _unhandled(key: tuple[str, ...], what: str, name: str, body: bytes = b"null") -> Arrival:
    return Arrival(key, Received(SLACK, unhandled=f"{what} {name!r}"), body)


def _decode(text: bytes | str | msgspec.Raw, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidValue(f"That is not a request of Slack's: {error}.") from None
