"""The options that choose runs, for every command that takes them."""

from __future__ import annotations

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from ledgerwork.core.durations import to_ms
from ledgerwork.core.errors import InvalidValue, suggest
from ledgerwork.ops.cli import output
from ledgerwork.ops.cli.site import Site

if TYPE_CHECKING:
    from ledgerwork.projections.queries import RunInfo

Workflow = Annotated[str | None, typer.Option(metavar="NAME", help="Only runs of this workflow.")]
Status = Annotated[str | None, typer.Option(metavar="WORD", help="Such as running, blocked or failed.")]
Standing = Annotated[str | None, typer.Option(metavar="WORD", help="Such as partial or disputed.")]
FailedNode = Annotated[str | None, typer.Option(metavar="NODE", help="Only runs that failed here.")]
Since = Annotated[
    str | None, typer.Option(metavar="WHEN", help="Started within 2h, say, or since 2030-01-31T09:00 (UTC).")
]


class Filters(NamedTuple):
    workflow: str | None
    status: str | None
    standing: str | None
    failed_node: str | None
    since: str | None

    @property
    def given(self) -> bool:
        return any(value is not None for value in self)

    def find(self, site: Site, limit: int | None = None) -> list[RunInfo]:
        """The runs that match, newest first. If a mistyped workflow is why there are none, it says so."""
        from ledgerwork.projections import queries

        name, since = self.workflow, None if self.since is None else _instant(self.since)
        found = site.client.runs(name, self.status, self.failed_node, since, standing=self.standing, limit=limit)
        if not found and name and name not in (names := site.engine.read(queries.workflow_names)):
            output.note(f"No workflow {name!r} is registered.{suggest(name, names)}")
        return found


def _instant(text: str) -> datetime:
    with suppress(ValueError):
        instant = datetime.fromisoformat(text)
        return instant if instant.tzinfo else instant.replace(tzinfo=UTC)
    with suppress(InvalidValue):
        return datetime.now(UTC) - timedelta(milliseconds=to_ms(text, "--since"))
    raise InvalidValue(f"--since={text!r} is neither a duration such as 2h nor a time such as 2030-01-31T09:00.")
