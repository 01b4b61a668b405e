"""What the validator finds."""

from typing import NamedTuple


class Problem(NamedTuple):
    rule: str
    node: str | None
    detail: str

    def __str__(self) -> str:
        return f"{self.rule} ({self.node}): {self.detail}" if self.node else f"{self.rule}: {self.detail}"
