"""Builds Block Kit blocks. Text is plain, escaped and then measured, so it cannot mention anyone or pass a limit."""

import json
import os
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from ledgerwork.core import payloads
from ledgerwork.core.invisible import escaped, is_invisible

Block = dict[str, Any]

# Text up to this long is shown whole.
WHOLE = 1500
_SECTION = 3000
_LONGEST_URL = 3000
_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
# The invisible characters of ordinary text: white space, and a joiner in an emoji or in a script such as Persian.
_ORDINARY = re.compile(r"[\n\t]|\r\n|(?<=[^\0-\u05ff\u200c\u200d])[\u200c\u200d](?=[^\0-\u05ff])")


def as_text(value: object, *, pretty: bool = False) -> str:
    """Text as it is, and anything else as JSON: indented, if that does not keep it from being shown whole."""
    if isinstance(value, str):
        return value
    compact = payloads.show(value).decode()
    if pretty and len(compact) <= WHOLE and len(indented := msgspec.json.format(compact)) <= WHOLE:
        return indented
    return compact


def clip(text: str, most: int) -> str:
    """Escaped, and then at most that long."""
    first, *rest = _pieces(text[: most + 1] or " ", most)
    return next(_pieces(text, most - 1)) + "…" if rest else first


def plain(text: str, most: int = _SECTION) -> Block:
    return _plain(clip(text, most))


def section(text: str, most: int = _SECTION) -> Block:
    return {"type": "section", "text": plain(text, most)}


def whole(text: str) -> list[Block]:
    """Nothing is left out, or folded behind "Show more". Escaping may make it need several sections."""
    pieces = _pieces(text if text.strip() else json.dumps(text), _SECTION)
    return [{"type": "section", "text": _plain(piece), "expand": True} for piece in pieces]


def header(text: str) -> Block:
    return {"type": "header", "text": plain(text, 150)}


def context(text: str) -> Block:
    return {"type": "context", "elements": [plain(text, 2000)]}


def button(label: str, action_id: str, **fields: Any) -> Block:
    return {"type": "button", "text": plain(label, 75), "action_id": action_id, **fields}


def text_field(label: str, action_id: str, hint: str, most: int) -> Block:
    """It may be left empty. Slack sends what it holds along with a press of any button of its message."""
    field = {"type": "plain_text_input", "action_id": action_id, "max_length": most, "placeholder": plain(hint, 150)}
    return {"type": "input", "label": plain(label, 2000), "optional": True, "element": field}


def actions(*buttons: Block) -> Block:
    return {"type": "actions", "elements": list(buttons)}


def link(url: str | None, label: str) -> list[Block]:
    """Both arguments are trusted. The link is text and not a button, so that a closed card can keep it."""
    markup = f"<{''.join(_spelled(url or '')).replace('|', '%7C')}|{label}>"
    fits = url and len(markup) <= _LONGEST_URL
    return [{"type": "section", "text": {"type": "mrkdwn", "text": markup, "verbatim": True}}] if fits else []


def message(summary: str, blocks: list[Block]) -> dict[str, Any]:
    """Always both text and blocks, since an update with text alone may drop the blocks. Each id is fresh."""
    version = os.urandom(6).hex()
    # A notification is not plain text, so an @ there could mention someone.
    text = clip(summary.replace("@", "\N{FULLWIDTH COMMERCIAL AT}"), 300)
    return {"text": text, "blocks": [block | {"block_id": f"{version}-{n}"} for n, block in enumerate(blocks)]}


def _plain(spelled: str) -> Block:
    return {"type": "plain_text", "text": spelled, "emoji": False}


def _spelled(text: str) -> Iterator[str]:
    for at, character in enumerate(text):
        if is_invisible(text, at) and not _ORDINARY.match(text, at):
            yield escaped(character)
        else:
            yield _ESCAPES.get(character, character)


def _pieces(text: str, most: int) -> Iterator[str]:
    """Escaped, and cut between characters. It counts UTF-16 units, the stricter way to read Slack's limits."""
    piece: list[str] = []
    size = 0
    for spelled in _spelled(text):
        units = len(spelled.encode("utf-16-le")) // 2
        if size + units > most:
            yield "".join(piece)
            piece, size = [], 0
        piece.append(spelled)
        size += units
    if piece:
        yield "".join(piece)
