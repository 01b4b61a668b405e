"""Reading JUnit XML: which tests passed, which failed, and which never ran. No tree is built."""

from collections import Counter
from pathlib import Path
from typing import Literal, NamedTuple, NoReturn
from xml.parsers import expat

from ledgerwork.core.names import shorten

Result = Literal["passed", "failed", "not_run"]

LARGEST_BYTES = 64 * 1024 * 1024
DEEPEST = 100
# Enough to act on. The counts cover the rest.
_MOST_LISTED = 50
_LONGEST_MESSAGE = 1000
_ENDINGS = ("failure", "error", "skipped")  # of a test with several, the first here counts
# How pytest, and unittest's runners, label an error that kept a test from running at all.
_BEFORE_THE_TEST = ("collection failure", "failed on setup", "internal error", "Failed to import test module")


class Unreadable(Exception):
    pass


class _Element(NamedTuple):
    tag: str
    attributes: dict[str, str]
    text: list[str]
    endings: dict[str, "_Element"]


class Tally:
    def __init__(self) -> None:
        self.counts: Counter[Result] = Counter()
        self._listed: dict[Result, list[dict[str, str]]] = {"failed": [], "not_run": []}
        self._open: list[_Element] = []

    @property
    def tests(self) -> list[dict[str, str]]:
        """Some of those that did not pass, failures first."""
        return [*self._listed["failed"], *self._listed["not_run"]][:_MOST_LISTED]

    def read(self, path: Path) -> None:
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler, parser.EntityDeclHandler = self._text, _refuse_entity
        try:
            if not path.is_file():
                raise Unreadable("is not a regular file.")
            if (size := path.stat().st_size) > LARGEST_BYTES:
                raise Unreadable(f"takes {size:,} bytes; the limit is {LARGEST_BYTES:,}.")
            parser.Parse(path.read_bytes(), True)
        except Unreadable as error:
            raise Unreadable(f"{path.name} {error}") from None
        except (OSError, expat.ExpatError, ValueError, LookupError) as error:
            raise Unreadable(f"{path.name} is not whole XML: {error}.") from None

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        if len(self._open) == DEEPEST:
            raise Unreadable(f"is nested more than {DEEPEST} levels deep.")
        self._open.append(_Element(name.rpartition(":")[2], attributes, [], {}))

    def _text(self, text: str) -> None:
        if self._open[-1].tag in _ENDINGS:
            self._open[-1].text.append(text)

    def _end(self, name: str) -> None:
        element = self._open.pop()
        if element.tag == "testcase":
            self._add(element)
        elif element.tag in _ENDINGS and self._open:
            self._open[-1].endings[element.tag] = element

    def _add(self, case: _Element) -> None:
        result, message = _judge(case)
        self.counts[result] += 1
        if result != "passed" and len(self._listed[result]) < _MOST_LISTED:
            name = shorten(".".join(filter(None, map(case.attributes.get, ("classname", "name")))), 300)
            self._listed[result].append({"name": name, "result": result, "message": shorten(message, _LONGEST_MESSAGE)})


def _refuse_entity(*declaration: object) -> NoReturn:
    raise Unreadable("declares an entity, which could expand past the limit on its size.")


def _judge(case: _Element) -> tuple[Result, str]:
    for tag in _ENDINGS:
        if (part := case.endings.get(tag)) is None:
            continue
        message, text = part.attributes.get("message", ""), "".join(part.text).strip()
        if tag == "skipped":
            failed_as_expected = part.attributes.get("type") == "pytest.xfail" and "[NOTRUN]" not in message
            return "passed" if failed_as_expected else "not_run", message or text
        if tag == "error" and message.startswith(_BEFORE_THE_TEST):
            last_line = text.rpartition("\n")[2].removeprefix("E ").strip()
            return "not_run", f"{message}: {last_line}" if message in _BEFORE_THE_TEST and last_line else message
        return "failed", message or text
    # pytest names no test that it cut short
    if not case.attributes.get("name") or case.attributes.get("status") in ("notrun", "disabled"):
        return "not_run", "It did not run to its end."
    return "passed", ""
