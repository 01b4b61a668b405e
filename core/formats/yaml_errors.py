"""Why text is not YAML, in words that its writer can act on."""

import re

import yaml

_INDENTED_WITH_A_TAB = re.compile(r"[ -]*\t")


def describe(error: yaml.MarkedYAMLError, text: str) -> str:
    """Where and why, to follow "is not YAML". A tab cannot be seen, and the parser seldom names it."""
    mark = error.problem_mark
    if mark is None:
        return f": {error.problem}"
    lines = re.split("\r\n|[\r\n\x85\u2028\u2029]", text)
    line = lines[mark.line] if mark.line < len(lines) else ""
    tab = _INDENTED_WITH_A_TAB.match(line)
    # Within brackets a line may begin with a tab, and then the mistake is further along.
    if (tab and mark.column <= tab.end()) or line[mark.column : mark.column + 1] == "\t":
        return f" at line {mark.line + 1}: it has a tab where YAML takes only spaces. Replace the tab with spaces"
    return f" at line {mark.line + 1}: {error.problem}"
