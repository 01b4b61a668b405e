"""What all commands share."""

import sys

import typer

from ledgerwork.core.errors import LedgerworkError, UsageError

cli = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@cli.callback()
def _root() -> None:
    """Durable workflows on Postgres that never guess."""


def main() -> None:
    try:
        cli(prog_name="ledgerwork")
    except LedgerworkError as error:
        print(error, file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
