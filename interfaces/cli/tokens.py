"""Commands about API tokens."""

from typing import Annotated

import typer

from ledgerwork.core.durations import to_datetime
from ledgerwork.core.errors import suggest
from ledgerwork.engine.operations import run_tokens, signins, tokens
from ledgerwork.interfaces.cli import output, tables
from ledgerwork.interfaces.cli.command import AsJson, RunId, Site, argument, option, subcommand
from ledgerwork.projections.read import raw

token = typer.Typer()


@subcommand(token)
def create(
    site: Site,
    who: Annotated[str, argument("IDENTITY", "Recorded on all that is done with the token.")],
    role: Annotated[str, option("ROLE", "status, viewer, operator, admin or worker.", "--role")],
    queue: Annotated[list[str] | None, option("NAME", "A queue that a worker may serve. Repeatable.")] = None,
    workflow: Annotated[list[str] | None, option("NAME", "Limit it to this workflow's runs. Repeatable.")] = None,
    expires: Annotated[str | None, option("DURATION", "Such as 30d. Default: never.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print a new token. Only its hash is stored, so it cannot be shown again."""
    text, info = tokens.create(site.engine, who, role, queues=queue or (), workflows=workflow, expires=expires)
    output.report(as_json, {"token": text, **vars(info)}, text)
    known = site.engine.read(raw.workflow_names) if workflow else []
    for name in sorted(set(workflow or ()) - set(known)):
        output.note(f"There is no workflow {name!r} yet.{suggest(name, known)}")
    if not as_json:
        output.note(f"Keep it now: it cannot be shown again. `ledgerwork token revoke {info.id}` ends it.")


@subcommand(token)
def for_run(
    site: Site,
    run: RunId,
    expires: Annotated[str, option("DURATION", "An hour at most.")] = run_tokens.DEFAULT_LIFETIME,
    as_json: AsJson = False,
) -> None:
    """Print a token with which a browser reads one run's state and streams, and nothing else."""
    text, expires_at = run_tokens.create(site.engine, site.client.run(run).id, expires)
    output.report(as_json, {"token": text, "expires_at": to_datetime(expires_at)}, text)


@subcommand(token)
def list_(site: Site, as_json: AsJson = False) -> None:
    """List every token, oldest first, with who made it and whether it still works."""
    found = sorted(tokens.listed(site.engine), key=lambda info: info.created_at)
    if as_json:
        output.print_json(found)
        return
    rows = [(t.id, t.identity, t.role, t.state, t.created_at, t.created_by, t.expires_at, *_limits(t)) for t in found]
    tables.table(("id", "identity", "role", "state", "created", "by", "expires", "queues", "workflows"), rows)


def _limits(info: tokens.TokenInfo) -> tuple[str, str]:
    return ", ".join(info.queues), ", ".join(info.workflows or ())


@subcommand(token)
def revoke(
    site: Site,
    id: Annotated[str, argument("ID", "The id that `token list` shows, or the token itself.")],
    as_json: AsJson = False,
) -> None:
    """End a token, from the next request on."""
    info = tokens.revoke(site.engine, id)
    output.report(as_json, info, f"The token {info.id} of {info.identity} is revoked.")


@subcommand(token)
def sign_out(
    site: Site, who: Annotated[str, argument("IDENTITY", "Whose sign-ins to end.")], as_json: AsJson = False
) -> None:
    """End a person's sign-ins to the console, in every browser."""
    ended = signins.end_all(site.engine, who)
    output.report(as_json, {"ended": ended}, f"Sign-ins of {who} that were ended: {ended:,}.")
