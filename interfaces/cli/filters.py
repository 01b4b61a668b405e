"""The options that filter runs."""

from datetime import UTC, datetime
from typing import Annotated, Any, NamedTuple

from ledgerwork.core.filters import Wanted
from ledgerwork.core.labels import read_labels
from ledgerwork.core.times import read_since
from ledgerwork.interfaces.cli.command import Site, option
from ledgerwork.projections.read.rows import RunInfo


def several(metavar: str, help: str) -> Any:
    """A filter. It may be repeated, or given several values with commas between them."""
    return option(f"{metavar},...", help)


Workflow = Annotated[list[str] | None, several("NAME", "Only runs of these workflows.")]
Status = Annotated[list[str] | None, several("WORD", "Such as running, blocked or failed.")]
Standing = Annotated[list[str] | None, several("WORD", "Such as partial or disputed.")]
FailedNode = Annotated[list[str] | None, several("NODE", "Only runs that failed here.")]
Label = Annotated[list[str] | None, option("NAME=VALUE", "Only runs with this label. Repeat it for more.")]
Subject = Annotated[str | None, option("TEXT", "Only runs of this subject.")]
Since = Annotated[str | None, option("WHEN", "Started within 2h, say, or since '2030-01-31 9:00' (UTC).")]


class Filters(NamedTuple):
    workflow: Wanted
    status: Wanted
    standing: Wanted
    failed_node: Wanted
    since: str | None
    label: list[str] | None
    subject: str | None

    @property
    def given(self) -> bool:
        return any(value is not None for value in self)

    def find(self, site: Site, limit: int | None = None) -> list[RunInfo]:
        """The runs that match, newest first."""
        since = None if self.since is None else read_since(self.since, "--since", datetime.now(UTC))
        return site.client.runs(
            self.workflow,
            self.status,
            self.failed_node,
            since,
            standing=self.standing,
            labels=read_labels(self.label),
            subject=self.subject,
            limit=limit,
        )
