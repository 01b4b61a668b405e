"""The command line. `catalog` lists its commands. Exit 0: fine. 1: the thing examined is not fine. 2: wrong use."""

from ledgerwork.interfaces.cli.base import main

__all__ = ["main"]
