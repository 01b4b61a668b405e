"""`manage.py ledgerwork ...`: the whole command line, with Django set up and on Django's database."""

from argparse import REMAINDER, ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser

from ledgerwork.core.errors import LedgerworkError
from ledgerwork.integrations.django import settings
from ledgerwork.interfaces.cli import base


class Command(BaseCommand):
    help = "Run a Ledgerwork command, such as `worker shop.workflows:app` or `runs`."

    def run_from_argv(self, argv: list[str]) -> None:
        """Django has applied its own two options by now. Our parser reads all the others."""
        parser = ArgumentParser(add_help=False, allow_abbrev=False)
        for option in ("--settings", "--pythonpath"):
            parser.add_argument(option)
        try:
            arguments = _with_database(parser.parse_known_args(argv[2:])[1])
        except LedgerworkError as error:
            raise SystemExit(str(error)) from None
        base.main(arguments)

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("args", nargs=REMAINDER)

    def handle(self, *args: str, **options: Any) -> None:
        """For `call_command`."""
        if status := base.run(_with_database([*args])):
            raise CommandError(f"`ledgerwork {' '.join(args[:1])}` ended with the status {status}.", returncode=status)


def _with_database(arguments: list[str]) -> list[str]:
    schema = ["--schema", name] if (name := settings.schema()) else []
    return ["--database-url", settings.database_url(), *schema, *(arguments or ["--help"])]
