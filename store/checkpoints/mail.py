"""The text of saved mails, which may follow each other in one file, with or without an mbox's separators.

`mailbox` finds only mails that have such a separator, and `email` takes all that follows a mail for its body. So the
file is first cut before each block of headers, whether of a mail or of a part, and `email` decodes each piece.
"""

import html
import json
import re
from collections.abc import Iterator
from email.message import Message
from email.parser import BytesHeaderParser
from io import StringIO

# A mail that is attached to a mail may be encoded once more.
_MOST_ENCODINGS = 4
_HEADER = re.compile(r"[A-Za-z][A-Za-z0-9-]*:\s")
_OF_CONTENT = ("content-type:", "content-transfer-encoding:")
_MBOX_SEPARATOR = re.compile(r"From \S+ +\w{3},? ")
# What a line in each encoding cannot have. Such a line is past the end of the content.
_FOREIGN = {"base64": re.compile(r"[^A-Za-z0-9+/=\s]"), "quoted-printable": re.compile(r"=(?![0-9A-Fa-f]{2}|\s*$)")}
_TAG = re.compile(r"<[^<>{}]*>")


def text_of(data: bytes, depth: int = 0) -> str:
    """All of the text, with each body decoded. What is no mail stays as it is."""
    text = data.decode(json.detect_encoding(data), "replace")
    if depth == _MOST_ENCODINGS or not any(name in text.lower() for name in _OF_CONTENT):
        return text
    return "\n".join(headers + _decoded(headers, body, depth) for headers, body in _pieces(text))


def _pieces(text: str) -> Iterator[tuple[str, str]]:
    """Each block of headers that describes some content, with the lines up to the end of that content."""
    headers, body, block, foreign = "", list[str](), list[str](), None
    for line in StringIO(text, newline=None):
        if _HEADER.match(line) or (block and line[0] in " \t" and line.strip()):
            block.append(line)
            continue
        if not line.strip() and any(each.lower().startswith(_OF_CONTENT) for each in block):
            yield headers, "".join(body)
            headers, body = "".join(block), []
            foreign = _FOREIGN.get(_encoding(_parsed(headers)))
        elif _MBOX_SEPARATOR.match(line) or (foreign and foreign.search(line)):
            yield headers, "".join(body)
            headers, body, foreign = "", [*block, line], None
        else:
            body += [*block, line]
        block = []
    yield headers, "".join(body + block)


def _decoded(headers: str, body: str, depth: int) -> str:
    if not headers:
        return body
    part = _parsed(headers)
    if (encoding := _encoding(part)) in _FOREIGN:
        data = _parsed(f"Content-Transfer-Encoding: {encoding}\n\n{body}").get_payload(decode=True)
        assert isinstance(data, bytes)
        # The decoder stops at padding, so what follows that is kept as text.
        rest = body.partition("=")[2] if encoding == "base64" else ""
        body = f"{text_of(data, depth + 1)}\n{rest}"
    return html.unescape(_TAG.sub("", body)) if part.get_content_type() == "text/html" else body


def _parsed(text: str) -> Message:
    return BytesHeaderParser().parsebytes(text.encode(errors="replace"))


def _encoding(part: Message) -> str:
    return str(part.get("Content-Transfer-Encoding", "")).strip().lower()
