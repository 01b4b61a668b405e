"""Makes `manage.py migrate` create and upgrade Ledgerwork's tables too."""

from functools import partial
from typing import Any

from django.apps import AppConfig
from django.core.management import CommandError
from django.db import connections
from django.db.models.signals import post_migrate

from ledgerwork.api.client.client import Client
from ledgerwork.api.client.internal import engine_of
from ledgerwork.core.errors import LedgerworkError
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
        _disconnect_before_drop(connections[using].creation)
        with Client(settings.database_url(), schema=settings.schema()) as client:
            if runner.migrate(engine_of(client).database, identity=client.identity) is not None:
                finish_upgrade(engine_of(client))
    except LedgerworkError as error:
        raise CommandError(str(error)) from error


def _disconnect_before_drop(creation: Any) -> None:
    """Our idle connections would keep a test database from being dropped, and Django sends no signal before that.

    Every test runner migrates the database through this same object first.
    """

    def destroy_test_db(*arguments: Any, **named: Any) -> None:
        close_clients()
        destroy(*arguments, **named)

    destroy = partial(type(creation).destroy_test_db, creation)
    creation.destroy_test_db = destroy_test_db
