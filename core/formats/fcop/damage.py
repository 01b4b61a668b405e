"""Finding truncated or changed files that still parse, by recorded digests and earlier imports."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from ledgerwork.core.formats.fcop.documents import Document, listed
from ledgerwork.core.formats.fcop.layout import id_in
from ledgerwork.core.formats.fcop.ledger import Ledger


def damaged(documents: Collection[Document], ledger: Ledger) -> Iterator[tuple[str, str]]:
    """The path of each damaged file, and the reason."""
    pins: dict[str, dict[str, str]] = defaultdict(dict)
    for task in documents:
        for id, digest in _pins(task):
            pins[id].setdefault(digest, task.id)
    intact = {each.id for each in documents if not each.digests.isdisjoint(pins.get(each.id, ()))}
    whole = {each.id for each in documents if each.text in _earlier(each, ledger)}
    for document in documents:
        # Beside an intact copy, a file that differs is a second claim on the id, which the Reader reports.
        if document.id in pins and document.id not in intact:
            task_id = min(pins[document.id].values())
            yield document.path, f"it was cut short or changed after {task_id} pinned it by its SHA-256"
        elif document.id not in whole and any(text.startswith(document.text) for text in _earlier(document, ledger)):
            yield document.path, "it was cut short: an earlier import saw more of its text"


def _pins(task: Document) -> Iterator[tuple[str, str]]:
    for entry in task.entries:
        for kind in ("evidence", "authorization"):
            references, digests = listed(entry.get(f"{kind}_ref")), listed(entry.get(f"{kind}_digest"))
            for reference, digest in zip(references, digests, strict=False):
                if (id := id_in(reference)) and isinstance(digest, str):
                    yield id, digest


def _earlier(document: Document, ledger: Ledger) -> list[str]:
    """The texts that earlier imports saw with the same front matter."""
    bodies = [each.content.body for each in ledger.versions(document.id)]
    fields = document.body["fields"]
    return [str(body.get("text")) for body in bodies if isinstance(body, dict) and body.get("fields") == fields]
