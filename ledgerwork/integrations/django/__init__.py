"""Ledgerwork in a Django project. Add this package to `INSTALLED_APPS`. It needs the extra `django`."""

from ledgerwork.integrations.django.app import App
from ledgerwork.integrations.django.clients import get_client
from ledgerwork.integrations.django.settings import database_url

__all__ = ["App", "database_url", "get_client"]
