"""Makes `manage.py migrate` create and upgrade Ledgerwork's tables too."""

from typing import Any

from django.apps import AppConfig
from django.db.models.signals import post_migrate

from ledgerwork.api.client.client import Client
from ledgerwork.api.client.internal import engine_of
from ledgerwork.engine.operations.upgrade import finish_upgrade
from ledgerwork.integrations.django import settings
from ledgerwork.migrations import runner


class LedgerworkConfig(AppConfig):
    name, label = "ledgerwork.integrations.django", "ledgerwork"

    def ready(self) -> None:
        post_migrate.connect(_migrate, sender=self)


def _migrate(using: str, **_: Any) -> None:
    if using == settings.alias():
        with Client(settings.database_url(), schema=settings.schema()) as client:
            if runner.migrate(engine_of(client).database, identity=client.identity) is not None:
                finish_upgrade(engine_of(client))
