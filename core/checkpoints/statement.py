"""The statement that `checkpoint` prints, and finding it again in a mail."""

import re
from base64 import b64decode, b64encode
from datetime import datetime
from hashlib import sha256
from typing import Annotated, Literal, Self

import msgspec
from msgspec.structs import astuple, replace

from ledgerwork.core.checkpoints.merkle import Frontier
from ledgerwork.core.durations import from_datetime, to_datetime
from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.governance.signatures import Signer, verifies

FORMAT, VERSION = "ledgerwork-checkpoint", 1

# No field can hold a space or a line break, so the signed text is unambiguous, and a mail may wrap it anywhere.
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
_Hex = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{0,64}\Z")]
_Base64 = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9+/=]{0,88}\Z")]
_Time = Annotated[str, msgspec.Meta(pattern=r"\A[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:]{8}\.[0-9]{6}Z\Z")]
_ADDED_BY_MAIL = re.compile(r"[\s>\ufeff]+")
# Damage to one of these still leaves the other, so that no damaged checkpoint is taken for the text around it.
_MARKS = (f'"{FORMAT}"', '"complete_until"')
_OTHER_QUOTES = re.compile(r"[\u201c-\u201f\u00ab\u00bb\u2033\ufffd]|&quot;|&#34;")
# What is left of a checkpoint whose quotes were changed in some other way, or that is still in base64.
_TRACE = re.compile(r"complete_until.{1,24}?[0-9]{4}-[0-9]{2}-[0-9]{2}T")
_IN_BASE64 = [b64encode(mark.encode()[skip:])[:-4].decode() for mark in _MARKS for skip in range(3)]
_OBJECT = re.compile(r"\{[^{}]*\}")


class Checkpoint(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The tree had `size` leaves and this `root`. It covers each event that is dated before `complete_until`.

    `previous` is the digest of the checkpoint before. A file of saved heads ends in one that is not signed.
    `backdated` counts the streams with new events that are dated before the `complete_until` of the one before.
    """

    format: Literal["ledgerwork-checkpoint"]
    version: Literal[1]
    installation: _Hex
    number: _Count
    at: _Time
    complete_until: _Time
    size: _Count
    root: _Hex
    previous: _Hex
    public_key: _Base64
    signature: _Base64
    backdated: _Count = 0

    def __post_init__(self) -> None:
        for time in (self.at, self.complete_until):
            datetime.fromisoformat(time)

    @classmethod
    def after(
        cls, last: "Checkpoint | None", tree: Frontier, at: int, complete_until: int = 0, installation: str = ""
    ) -> Self:
        """The next checkpoint, not yet signed."""
        number, previous = (last.number + 1, last.digest()) if last else (1, "")
        facts = number, spell_time(at), spell_time(complete_until), tree.size, tree.root().hex(), previous
        return cls("ledgerwork-checkpoint", 1, installation, *facts, public_key="", signature="")

    @property
    def made_at(self) -> int:
        """`at`, in microseconds."""
        return from_datetime(datetime.fromisoformat(self.at))

    @property
    def horizon(self) -> int:
        """`complete_until`, in microseconds."""
        return from_datetime(datetime.fromisoformat(self.complete_until))

    def digest(self) -> str:
        return sha256(self._signed_text().encode()).hexdigest()

    def signed(self, signer: Signer) -> Self:
        named = replace(self, public_key=signer.public_key)
        return replace(named, signature=signer.sign(named._signed_text()))

    def is_signed_by(self, public_key: bytes) -> bool:
        return verifies(public_key, self.signature, self._signed_text())

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()

    def _signed_text(self) -> str:
        *fields, _, backdated = astuple(self)
        return "".join(f"{field}\n" for field in (*fields, *([backdated] if backdated else [])))


class _Version(msgspec.Struct):
    version: int


def find_checkpoints(text: str, source: str) -> list[Checkpoint]:
    """Every checkpoint in a text, such as a mail or a file that is appended to each night, by number.

    Each matches its own signature, which shows that it arrived whole, and not who made it. Raises if one does not.
    """
    text = _OTHER_QUOTES.sub('"', _ADDED_BY_MAIL.sub("", text))
    found = [_read(each, source) for each in _OBJECT.findall(text) if any(mark in each for mark in _MARKS)]
    if len(found) < max(map(text.count, _MARKS)):
        raise InvalidValue(f"A checkpoint in {source} is cut short. Save it again, from its {{ to its }}.")
    if len(found) < len(_TRACE.findall(text.replace("=", ""))) or any(each in text for each in _IN_BASE64):
        raise InvalidValue(f"A checkpoint in {source} is encoded or garbled. Save its text again, as it was printed.")
    return sorted(set(found), key=lambda checkpoint: (checkpoint.number, checkpoint.at))


def _read(text: str, source: str) -> Checkpoint:
    try:
        if (version := msgspec.json.decode(text, type=_Version).version) > VERSION:
            raise InvalidValue(f"A checkpoint in {source} has version {version}, and this release reads 1. Upgrade.")
        checkpoint = msgspec.json.decode(text, type=Checkpoint)
        problem = "" if checkpoint.is_signed_by(b64decode(checkpoint.public_key)) else "it does not match its signature"
    except InvalidValue:
        raise
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        problem = str(error)
    if problem:
        raise InvalidValue(f"A checkpoint in {source} is damaged: {problem}. Save its text again, as it was printed.")
    return checkpoint


def spell_time(instant: int) -> str:
    return to_datetime(instant).isoformat(timespec="microseconds").replace("+00:00", "Z")
