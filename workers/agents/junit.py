"""Reading JUnit XML: which tests passed, which failed, and which never ran."""

from collections import Counter
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

from ledgerwork.core.names import shorten

Result = Literal["passed", "failed", "not_run"]

_LARGEST_BYTES = 64 * 1024 * 1024
# Enough to act on. The counts cover the rest.
_MOST_LISTED = 50
_LONGEST_MESSAGE = 1000
# How pytest, and unittest's runners, label an error that kept a test from running at all.
_BEFORE_THE_TEST = ("collection failure", "failed on setup", "internal error", "Failed to import test module")


class Unreadable(Exception):
    pass


class Tally:
    def __init__(self) -> None:
        self.counts: Counter[Result] = Counter()
        self._listed: dict[Result, list[dict[str, str]]] = {"failed": [], "not_run": []}

    @property
    def tests(self) -> list[dict[str, str]]:
        """Some of those that did not pass, failures first."""
        return [*self._listed["failed"], *self._listed["not_run"]][:_MOST_LISTED]

    def read(self, path: Path) -> None:
        try:
            if not path.is_file():
                raise Unreadable(f"{path.name} is not a regular file.")
            if (size := path.stat().st_size) > _LARGEST_BYTES:
                raise Unreadable(f"{path.name} takes {size:,} bytes; the limit is {_LARGEST_BYTES:,}.")
            with path.open("rb") as file:
                for _, element in ElementTree.iterparse(file):
                    if _tag(element) == "testcase":
                        self._add(element)
                        element.clear()
        except (OSError, ElementTree.ParseError, ValueError, LookupError) as error:
            raise Unreadable(f"{path.name} is not whole XML: {error}.") from None

    def _add(self, case: ElementTree.Element) -> None:
        result, message = _judge(case)
        self.counts[result] += 1
        if result != "passed" and len(self._listed[result]) < _MOST_LISTED:
            name = shorten(".".join(filter(None, (case.get("classname"), case.get("name")))), 300)
            self._listed[result].append({"name": name, "result": result, "message": shorten(message, _LONGEST_MESSAGE)})


def _judge(case: ElementTree.Element) -> tuple[Result, str]:
    parts = {_tag(part): part for part in case}
    for tag in ("failure", "error", "skipped"):
        if (part := parts.get(tag)) is None:
            continue
        message, text = part.get("message") or "", (part.text or "").strip()
        if tag == "skipped":
            failed_as_expected = part.get("type") == "pytest.xfail" and "[NOTRUN]" not in message
            return "passed" if failed_as_expected else "not_run", message or text
        if tag == "error" and message.startswith(_BEFORE_THE_TEST):
            last_line = text.rpartition("\n")[2].removeprefix("E ").strip()
            return "not_run", f"{message}: {last_line}" if message in _BEFORE_THE_TEST and last_line else message
        return "failed", message or text
    if not case.get("name") or case.get("status") in ("notrun", "disabled"):  # pytest names no test that it cut short
        return "not_run", "It did not run to its end."
    return "passed", ""


def _tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]
