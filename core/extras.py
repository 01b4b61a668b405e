"""What a user is told when an optional dependency is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

from ledgerwork.core.errors import UsageError


class MissingExtra(UsageError, ImportError):
    """A feature needs a package that one of Ledgerwork's extras installs."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into advice to install the extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(f"This needs {error.name}. Install it: pip install 'ledgerwork[{extra}]'") from None
