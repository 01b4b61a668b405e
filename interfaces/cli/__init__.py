"""The command line. Exit 0: fine. 1: the thing examined is not fine. 2: wrong use.

Importing a module adds its commands. Each imports the engine inside its functions, so that `--help` and a
mistyped option are answered at once.
"""

from importlib import import_module

from ledgerwork.interfaces.cli.base import main

# In the order of the help.
_MODULES = (
    *("demo", "workers", "runs", "interventions", "retry", "lists", "show", "history", "graphs", "work", "evidence"),
    *("fcop_import", "authority", "fleet", "database", "integrity", "operations", "schedules", "erasure"),
    *("servers", "tokens"),
)

for _name in _MODULES:
    import_module(f"{__name__}.{_name}")

__all__ = ["main"]
