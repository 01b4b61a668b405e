"""The mistakes after which nothing more of a file can be checked."""

from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.graphs.rules import Rule


class Unreadable(InvalidValue):
    """A file is not a document at all, or is too large."""

    def __init__(self, detail: str, rule: Rule = Rule.SYNTAX) -> None:
        super().__init__(detail)
        self.rule = rule
