"""The command line. Exit 0: fine. 1: the thing examined is not fine. 2: wrong use."""

from ledgerwork.ops.cli import fleet  # noqa: F401  (it adds its commands)
from ledgerwork.ops.cli.base import main

__all__ = ["main"]
