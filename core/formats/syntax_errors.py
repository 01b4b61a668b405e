"""Explaining YAML and JSON syntax errors. The parsers' own messages seldom say what to change."""

import json
import re

import yaml

_INDENTED_WITH_A_TAB = re.compile(r"[ -]*\t")
_TAB = "it has a tab where YAML takes only spaces. Replace the tab with spaces"
_FENCE = "it has a Markdown code fence. Remove the lines that begin with ```"
_NO_BREAK = "it has a no-break space, as text from a web page may. Replace it with a plain space"
_NO_BREAK_AS_SYNTAX = re.compile(r"^[ -]*\xa0|:\xa0")


def describe_yaml(error: yaml.MarkedYAMLError, text: str) -> str:
    """Where and why, to follow "is not YAML"."""
    mark = error.problem_mark
    if mark is None:
        return f": {error.problem}"
    lines = dict(enumerate(re.split("\r\n|[\r\n\x85\u2028\u2029]", text)))
    line = lines.get(mark.line, "")
    tab = _INDENTED_WITH_A_TAB.match(line)
    # Within brackets a line may begin with a tab, and then the mistake is further along.
    if (tab and mark.column <= tab.end()) or line.startswith("\t", mark.column):
        return f" at line {mark.line + 1}: {_TAB}"
    # A line with a no-break space passes for the start of a longer text, so the parser may stop only at the next.
    for number in (mark.line - 1, mark.line):
        if _NO_BREAK_AS_SYNTAX.search(lines.get(number, "")):
            return f" at line {number + 1}: {_NO_BREAK}"
    return f" at line {mark.line + 1}: {_FENCE if line.startswith('```', mark.column) else error.problem}"


def describe_json(error: json.JSONDecodeError) -> str:
    """Where and why, to follow "is not JSON"."""
    before, rest = error.doc[: error.pos], error.doc[error.pos :]
    causes = {
        _FENCE: rest.startswith("```"),
        _NO_BREAK: rest.startswith("\xa0"),
        "it has a comment, which JSON does not take. Remove it": rest.startswith(("//", "/*", "#")),
        "it has a comma after the last item. Remove it": before.rstrip().endswith(",") and rest.startswith(("]", "}")),
    }
    cause = next((cause for cause, found in causes.items() if found), error.msg)
    return f" at line {error.lineno}, column {error.colno}: {cause}"
