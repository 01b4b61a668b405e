"""One file of a workspace, read and checked."""

from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

from ledgerwork.core.formats.fcop import front_matter, layout
from ledgerwork.core.formats.fcop.front_matter import Unreadable
from ledgerwork.core.governance.schema import is_name

# FCoP's tools rewrite these in place. They become objects of their own, so that the file stays one object.
_GROWING = {"TASK": "transitions", "REVIEW": "human_approval"}
_WRITER_FIELDS = {"ISSUE": ("reporter", "sender"), "REVIEW": ("reviewer_role", "sender")}
_EPOCH = "1970-01-01T00:00:00+00:00"


@dataclass(frozen=True)
class Document:
    path: str
    id: str
    writer: str
    fields: dict[str, Any]
    text: str
    # The digests that a 4.0 transition may record for it: of its bytes, raw or as FCoP writes them.
    digests: frozenset[str]

    @property
    def type(self) -> str:
        return layout.type_of(self.id)

    @property
    def legacy(self) -> bool:
        return layout.day_of(self.id) is not None

    @property
    def entries(self) -> list[dict[str, Any]]:
        return (self.fields.get("transitions") or []) if self.type == "TASK" else []

    @property
    def body(self) -> dict[str, Any]:
        """The part that never changes, wherever the file moves."""
        fields = {name: value for name, value in self.fields.items() if name != _GROWING.get(self.type)}
        body: dict[str, Any] = {"fields": fields, "text": self.text}
        if self.type == "TASK":  # under the names that our own tasks use
            body |= {"title": fields.get("subject"), "recipient": fields.get("recipient")}
        return body

    def cited(self, *names: str, type: str | None = None) -> list[str]:
        """The ids in these fields, in order."""
        ids = dict.fromkeys(id for name in names for id in ids_in(self.fields.get(name)))
        return [id for id in ids if id != self.id and type in (None, layout.type_of(id))]

    def time(self, given: object = None) -> str:
        """The best time that the file gives. With no zone it is UTC. Times are never used for ordering."""
        for value in (given, self.fields.get("created_at"), self.fields.get("decided_at"), layout.day_of(self.id)):
            try:
                moment = datetime.fromisoformat(str(value))
                return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).isoformat()
            except (ValueError, OverflowError):
                continue
        return _EPOCH


def listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def ids_in(value: object) -> list[str]:
    return [id for item in listed(value) if (id := layout.id_in(item))]


def read_document(path: str, data: bytes) -> Document:
    """Raises `Unreadable`."""
    whole = front_matter.decode(data)
    fields, text = front_matter.split(whole)
    type = layout.type_of(layout.file_name(path))
    # A 4.0 file holds its own id, so a renamed copy keeps that id.
    id = layout.id_in(fields.get(f"{type.lower()}_id")) if str(fields.get("version")) == "4" else layout.id_at(path)
    if id is None or layout.type_of(id) != type:
        raise Unreadable(f"it has no id, such as a name that begins {type}-20270304-001 or a 4.0 `{type.lower()}_id`")
    names = _WRITER_FIELDS.get(type, ("sender",))
    writer = next((each for each in (*map(fields.get, names), layout.writer_in(path)) if is_name(each)), None)
    if writer is None:
        raise Unreadable(f"it has no `{names[0]}`")
    forms = (data, (whole.rstrip("\n") + "\n").encode(), whole.encode())
    document = Document(path, id, writer, fields, text, frozenset(sha256(each).hexdigest() for each in forms))
    if type == "TASK":
        _check_entries(document)
    return document


def _check_entries(task: Document) -> None:
    if not isinstance(task.entries, list):
        raise Unreadable("its `transitions` is not a list")
    if not task.entries and not task.legacy:
        raise Unreadable("it has no `transitions`, which every 4.0 task has")
    for position, entry in enumerate(task.entries, 1):
        if not isinstance(entry, dict):
            raise Unreadable(f"its transition {position} is not a set of `name: value` fields")
        for name in ("to", "by", "tool", *(() if entry.get("from") is None else ("from",))):
            if not is_name(entry.get(name)):
                raise Unreadable(f"its transition {position} has no name in `{name}`")
