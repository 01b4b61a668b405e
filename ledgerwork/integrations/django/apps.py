"""Makes `manage.py migrate` create and upgrade Ledgerwork's tables too."""

from typing import Any
from urllib.parse import quote

from django.apps import AppConfig
from django.core.management import CommandError
from django.db import connections
from django.db.models.signals import post_migrate

from ledgerwork.api.client.client import Client
from ledgerwork.api.client.internal import engine_of
from ledgerwork.core.errors import LedgerworkError
from ledgerwork.engine.operations.restore import vouch
from ledgerwork.engine.operations.upgrade import finish_upgrade
from ledgerwork.integrations.django import settings
from ledgerwork.integrations.django.clients import close_clients


class LedgerworkConfig(AppConfig):
    name, label = "ledgerwork.integrations.django", "ledgerwork"

    def ready(self) -> None:
        post_migrate.connect(_migrate, sender=self)


def _migrate(using: str, **_: Any) -> None:
    """It leaves another kind of database alone, so that tests with the harness can run on SQLite."""
    from ledgerwork.migrations import runner  # only this command pays for it

    try:
        if using != settings.alias() or connections[using].vendor != "postgresql":
            return
        _follow_test_databases(connections[using].creation)
        with Client(settings.database_url(), schema=settings.schema()) as client:
            if runner.migrate(engine_of(client).database, identity=client.identity) is not None:
                finish_upgrade(engine_of(client))
    except LedgerworkError as error:
        raise CommandError(str(error)) from error


def _follow_test_databases(creation: Any) -> None:
    """Django sends no signal as it clones or drops one, but a test runner does both through this object, later."""

    def clone_test_db(suffix: str, *arguments: Any, **named: Any) -> None:
        """Workers would take a clone for a restored backup, and start no step."""
        type(creation).clone_test_db(creation, suffix, *arguments, **named)
        name = quote(creation.get_test_db_clone_settings(suffix)["NAME"])
        with Client(f"{settings.database_url()}&dbname={name}", schema=settings.schema()) as client:
            engine_of(client).transact(vouch)

    def destroy_test_db(*arguments: Any, **named: Any) -> None:
        """Postgres refuses to drop a database that we have idle connections to."""
        close_clients()
        type(creation).destroy_test_db(creation, *arguments, **named)

    creation.clone_test_db, creation.destroy_test_db = clone_test_db, destroy_test_db
