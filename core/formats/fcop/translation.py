"""A whole workspace, translated. The same files and the same earlier imports always give the same bytes."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.formats.fcop.documents import Document, listed, read_document
from ledgerwork.core.formats.fcop.front_matter import Unreadable
from ledgerwork.core.formats.fcop.layout import id_in, is_document
from ledgerwork.core.formats.fcop.ledger import Ledger, Source
from ledgerwork.core.formats.fcop.responses import Responses
from ledgerwork.core.formats.fcop.tasks import task_sources
from ledgerwork.core.governance import MAX_SOURCE_BYTES, BadJson
from ledgerwork.core.governance.canonical import parse

_NOT_AN_OBJECT = b"# Found in an FCoP workspace:\n"


@dataclass(frozen=True)
class Translation:
    sources: list[Source]  # only those that are not stored yet
    unreadable: dict[str, str]  # why, by path; their bytes are among the sources, or were before
    tasks: list[str]  # the work ids of the readable tasks
    others: list[str]  # the ids of the other readable documents; one that names no task is a work item itself


def check_prefix(prefix: str) -> None:
    if not re.fullmatch(r"[\w.-]{0,64}", prefix, re.ASCII):
        raise InvalidValue(f"The prefix {prefix!r} must be at most 64 letters, digits, dots, hyphens or underscores.")


def translate(files: Mapping[str, bytes], stored: Iterable[Source] = (), *, prefix: str = "") -> Translation:
    """The sources that `files` add. It never raises for bad content.

    `files` maps paths, relative to the workspace and with forward slashes, to bytes. `stored` holds the
    sources whose ids begin with `SOURCE_PREFIX` and `prefix`. `prefix` also goes before every object's id.
    """
    check_prefix(prefix)
    known = set(stored)
    ledger = Ledger(known, prefix)
    unreadable: dict[str, str] = {}
    documents = []
    for path in sorted(filter(is_document, files)):
        try:
            documents.append(read_document(path, files[path]))
        except Unreadable as error:
            unreadable[path] = str(error)
    unreadable.update(damaged(documents, ledger))
    documents = [document for document in documents if document.path not in unreadable]

    responses = Responses(documents, ledger)
    sources: list[Source] = []
    tasks: set[str] = set()
    others: set[str] = set()
    for copies in _grouped(documents):
        first = copies[0]
        try:
            made = [*(task_sources(copies, ledger) if first.type == "TASK" else responses.sources(first))]
        except InvalidValue as error:
            unreadable.update((copy.path, str(error)) for copy in copies)
            continue
        sources += made
        (tasks if first.type == "TASK" else others).add(prefix + first.id)
    sources += [(ledger.source_id(path), _inert(files[path])) for path in sorted(unreadable)]
    new = [source for source in dict.fromkeys(sources) if source not in known]
    return Translation(new, dict(sorted(unreadable.items())), sorted(tasks), sorted(others))


def _grouped(documents: Iterable[Document]) -> list[list[Document]]:
    """The copies of each task together, and then every other document alone."""
    tasks: dict[str, list[Document]] = defaultdict(list)
    others = []
    for document in documents:
        if document.type == "TASK":
            tasks[document.id].append(document)
        else:
            others.append([document])
    return [*tasks.values(), *others]


def _inert(data: bytes) -> bytes:
    """Bytes that the Reader will refuse. Otherwise whoever can write to the folder could slip in a GRANT."""
    try:
        parse(data)
    except BadJson:
        return data
    return (_NOT_AN_OBJECT + data)[:MAX_SOURCE_BYTES]


def damaged(documents: Collection[Document], ledger: Ledger) -> Iterator[tuple[str, str]]:
    """The path of each file that parses, but that a digest or an earlier import shows to be cut or changed, and why."""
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
