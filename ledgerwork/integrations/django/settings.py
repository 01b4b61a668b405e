"""Finding Ledgerwork's tables in Django's settings. They are read at each call, since tests switch the database."""

import re
from urllib.parse import quote, urlencode

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections
from psycopg.pq import Conninfo

from ledgerwork.core.errors import InvalidValue, suggest

_KNOWN_TO_LIBPQ = frozenset(option.keyword.decode() for option in Conninfo.parse(b""))


def alias() -> str:
    return check_alias(getattr(settings, "LEDGERWORK_DATABASE", DEFAULT_DB_ALIAS))


def check_alias(name: str) -> str:
    if name not in settings.DATABASES:
        raise InvalidValue(f"Django's DATABASES has no {name!r}.{suggest(str(name), settings.DATABASES)}")
    return name


def schema() -> str | None:
    return getattr(settings, "LEDGERWORK_SCHEMA", None)


def database_url() -> str:
    """The URL of the database that the setting `LEDGERWORK_DATABASE` names, by default "default"."""
    connection = connections[alias()]
    if connection.vendor != "postgresql":
        raise InvalidValue(
            f"Ledgerwork needs PostgreSQL, and Django's database {connection.alias!r} is {connection.display_name}. "
            "Name another of DATABASES in the setting LEDGERWORK_DATABASE."
        )
    given = {name: value for name, value in connection.get_connection_params().items() if name in _KNOWN_TO_LIBPQ}
    if role := connection.settings_dict["OPTIONS"].get("assume_role"):
        escaped = re.sub(r"[\\\s]", r"\\\g<0>", role)
        given["options"] = f"{given.get('options', '')} -c role={escaped}".lstrip()
    return "postgresql://?" + urlencode(given, quote_via=quote)
