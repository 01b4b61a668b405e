"""The queries behind the client, the command line, HTTP, MCP and the console, in one module per subject.

The subject modules build their statements with SQLAlchemy, which is slow to import, so a worker must never load them.
Code that loads them only when it needs them writes `from ledgerwork.projections import read`, and then
`read.steps.attempts(...)`: the module is imported on first use. `rows`, `raw`, `reads` and `audits` do not
import SQLAlchemy.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["events", "fleet", "inbox", "runs", "schedules", "step_log", "steps", "work"]

if TYPE_CHECKING:
    from . import events, fleet, inbox, runs, schedules, step_log, steps, work
else:

    def __getattr__(name: str) -> ModuleType:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(f"{__name__}.{name}")
