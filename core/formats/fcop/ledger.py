"""The objects of this import and of earlier ones, under FCoP's own ids.

Each object has a stream to itself. FCoP's numbers count by type and day, not by writer, so any order
that we made of them would be invented. Order comes from references alone.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ledgerwork.core.formats.fcop.documents import Document
from ledgerwork.core.formats.fcop.layout import file_name
from ledgerwork.core.governance import BadJson, BadObject, build_object
from ledgerwork.core.governance.builtin import FCOP, FCOP_UNBORN
from ledgerwork.core.governance.canonical import parse
from ledgerwork.core.governance.schema import Envelope, check_shape

SOURCE_PREFIX = "fcop:"

Source = tuple[str, bytes]
References = list[tuple[str, str]]


class Ledger:
    def __init__(self, stored: Iterable[Source], prefix: str) -> None:
        self._prefix = prefix
        self._versions: dict[str, list[Envelope]] = defaultdict(list)
        self._works: dict[str, list[Envelope]] = defaultdict(list)
        for _, data in sorted(stored):
            try:
                envelope = check_shape(parse(data))
            except (BadJson, BadObject):
                continue
            self._versions[envelope.id].append(envelope)
            self._works[envelope.governed_work.id].append(envelope)

    def versions(self, id: str) -> list[Envelope]:
        """What earlier imports stored under the id."""
        return self._versions.get(self._prefix + id, [])

    def members(self, work: str, type: str) -> list[Envelope]:
        """What earlier imports stored in the work item."""
        return [each for each in self._works.get(self._prefix + work, ()) if each.type == type]

    def local(self, stored_id: str) -> str:
        return stored_id.removeprefix(self._prefix)

    def source_id(self, name: str) -> str:
        return f"{SOURCE_PREFIX}{self._prefix}{name}"

    def build(
        self,
        document: Document,
        *,
        work: str,
        body: Any,
        part: str | None = None,
        type: str | None = None,
        by: str | None = None,
        at: object = None,
        references: Iterable[tuple[str, str]] = (),
        transition: tuple[str, str, str] | None = None,
        parent: str | None = None,
        thread: str | None = None,
        risk: str | None = None,
    ) -> Source:
        """The document's own object, or one of its parts. The source id omits the folder, so a move adds nothing."""
        id = self._prefix + document.id + (f".{part}" if part else "")
        data = build_object(
            id=id,
            type=type or document.type,
            creator=by or document.writer,
            role=by or document.writer,
            work_id=self._prefix + work,
            carrier_id=self._prefix + work,
            stream=SOURCE_PREFIX + id,
            sequence=1,
            created_at=document.time(at),
            lifecycle=FCOP,
            state=transition[2] if transition else FCOP_UNBORN,
            body=body,
            parent_id=parent and self._prefix + parent,
            thread_id=thread,
            risk=risk,
            transition=transition,
            references=sorted((relation, self._prefix + target) for relation, target in references),
        )
        return self.source_id(file_name(document.path) + (f"#{part}" if part else "")), data
