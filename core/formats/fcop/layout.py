"""Parsing workspace paths and ids. Each file is read by itself, so a half-migrated workspace needs no detection."""

import re

# Where documents live. `operations/` and `cold/` hold only receipts and copies of them.
FOLDERS = ("_lifecycle", "history", "issues", "log", "reports", "reviews", "tasks")

_STATES = {"tasks": "inbox", "log": "archive", "history": "archive"}
_DOCUMENT = re.compile(r"(TASK|REPORT|ISSUE|REVIEW)-.*\.(?i:md|fcop)", re.DOTALL)
# A 4.0 id; a legacy review's, which is the whole stem; any other legacy id, whose number people also write as Z01.
_ID = re.compile(
    r"""
    (?:TASK|REPORT|ISSUE|REVIEW)-[0-9a-f]{32}(?![0-9A-Za-z])
    | REVIEW-\d{8}-[0-9A-Z]{3,8}-[\w-]{1,100}?-on-[\w-]{1,200}
    | (?:TASK|REPORT|ISSUE)-\d{8}-[0-9A-Z]{3,8}(?![0-9A-Za-z])
    """,
    re.ASCII | re.VERBOSE,
)
_DAY = re.compile(r"[A-Z]+-(\d{4})(\d\d)(\d\d)-", re.ASCII)
_WRITER = re.compile(r"[A-Z]+-\d{8}-[0-9A-Z]+-([A-Z][A-Z0-9_]*(?:-[A-Z0-9_]+)*)(?=[-.])", re.ASCII)


def file_name(path: str) -> str:
    return path.rpartition("/")[2]


def is_document(path: str) -> bool:
    """Whether a path, relative to the workspace, is meant to be a task, report, issue or review."""
    return path.partition("/")[0] in FOLDERS and bool(_DOCUMENT.fullmatch(file_name(path)))


def id_in(reference: object) -> str | None:
    """The id in a reference, which people write as an id, a file name or a path."""
    return id_at(reference.strip().replace("\\", "/")) if isinstance(reference, str) else None


def id_at(path: str) -> str | None:
    found = _ID.match(file_name(path))
    return found[0] if found else None


def type_of(id: str) -> str:
    return id.partition("-")[0]


def day_of(id: str) -> str | None:
    """The date in a legacy id. A 4.0 id has none."""
    found = _DAY.match(id)
    return "-".join(found.groups()) if found else None


def writer_in(path: str) -> str | None:
    found = _WRITER.match(file_name(path))
    return found[1] if found else None


def state_at(path: str) -> str:
    """The state that a task's folder stands for. An unknown folder stands for its own name."""
    top, *below = path.split("/")[:-1]
    return below[0] if top == "_lifecycle" and below else _STATES.get(top, top)
