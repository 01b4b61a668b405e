"""A file's text, its syntax tree, and compile errors with their positions."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.graphs.validator import InvalidWorkflow, Problem

# Ample for the most nodes that a graph may have, and parsed within seconds.
MOST_BYTES = 1024 * 1024


class Syntax(NamedTuple):
    """A rule of the grammar with its parts, or a word with its text. It spans `at` to `end` in the file."""

    kind: str
    at: int
    end: int
    text: str = ""
    parts: "tuple[Syntax, ...]" = ()


# Stands where the grammar has an optional part and the file does not.
ABSENT = Syntax("absent", 0, 0)


class Wrong(Exception):
    """A mistake at an offset of the file being compiled. It never leaves this package."""

    def __init__(self, at: Syntax | int, rule: str, detail: str) -> None:
        self.at, self.rule, self.detail = at if isinstance(at, int) else at.at, rule, detail


@contextmanager
def checked_at(at: Syntax) -> Iterator[None]:
    """Report an `InvalidValue` as a mistake at this place."""
    try:
        yield
    except InvalidValue as error:
        raise Wrong(at, "invalid-value", str(error)) from None


class Mistake(NamedTuple):
    """Lines and columns count from 1, and a tab is one column."""

    rule: str
    node: str | None
    detail: str
    file: str
    line: int | None
    column: int | None

    def __str__(self) -> str:
        return ":".join(str(part) for part in (self.file, self.line, self.column) if part) + f": {self.detail}"


class InvalidFile(InvalidWorkflow):
    """A `.bloge` file cannot be compiled. `mistakes` says where and why."""

    def __init__(self, mistakes: Sequence[Mistake]) -> None:
        problems = [Problem(mistake.rule, mistake.node, mistake.detail) for mistake in mistakes]
        super().__init__("\n".join(map(str, mistakes)), problems)
        self.mistakes = list(mistakes)


class Source(NamedTuple):
    file: str
    text: str

    @classmethod
    def decode(cls, file: str, data: bytes) -> "Source":
        if len(data) > MOST_BYTES:
            detail = f"The file is larger than the limit of {MOST_BYTES:,} bytes. Split it, and use import."
            raise InvalidFile([Mistake("file-size", None, detail, file, 1, 1)])
        try:
            return cls(file, re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data))))
        except UnicodeDecodeError as error:
            before = cls(file, error.object[: error.start].decode(error.encoding, "replace"))
            wrong = Wrong(len(before.text), "encoding", "This is not valid text. Save the file as UTF-8.")
            raise InvalidFile([before.place(wrong)]) from None

    def place(self, wrong: Wrong, node: str | None = None) -> Mistake:
        line, column = self.text.count("\n", 0, wrong.at) + 1, wrong.at - self.text.rfind("\n", 0, wrong.at)
        return Mistake(wrong.rule, node, wrong.detail, self.file, line, column)

    def quote(self, syntax: Syntax, length: int = 60) -> str:
        """The start of what the file says there, on one line."""
        text = "".join(filter(str.isprintable, " ".join(self.text[syntax.at : syntax.end][: 8 * length].split())))
        return text if len(text) <= length else f"{text[:length]}..."
