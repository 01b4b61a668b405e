"""Durable workflows on Postgres that never guess.

Names are imported on first use, so a module that only declares steps never loads a database driver.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ledgerwork.api.app import App as App
    from ledgerwork.api.async_client import AsyncClient as AsyncClient
    from ledgerwork.api.async_client import AsyncRun as AsyncRun
    from ledgerwork.api.async_client import AsyncSchedule as AsyncSchedule
    from ledgerwork.api.async_client import AsyncWorkItem as AsyncWorkItem
    from ledgerwork.api.channels import Mention as Mention
    from ledgerwork.api.channels import SendSignal as SendSignal
    from ledgerwork.api.channels import StartRun as StartRun
    from ledgerwork.api.client import Client as Client
    from ledgerwork.api.context import ACCEPT as ACCEPT
    from ledgerwork.api.context import KEEP as KEEP
    from ledgerwork.api.context import NOT_DONE as NOT_DONE
    from ledgerwork.api.context import REDO as REDO
    from ledgerwork.api.context import Context as Context
    from ledgerwork.api.context import Fail as Fail
    from ledgerwork.api.context import Flake as Flake
    from ledgerwork.api.context import NotDone as NotDone
    from ledgerwork.api.context import Remediation as Remediation
    from ledgerwork.api.context import Ruling as Ruling
    from ledgerwork.api.drafts import Node as Node
    from ledgerwork.api.flow import Flow as Flow
    from ledgerwork.api.limiting import Limit as Limit
    from ledgerwork.api.references import Reference as Reference
    from ledgerwork.api.runs import Cancellation as Cancellation
    from ledgerwork.api.runs import Run as Run
    from ledgerwork.api.schedules import Schedule as Schedule
    from ledgerwork.api.steps import Retry as Retry
    from ledgerwork.api.steps import Step as Step
    from ledgerwork.api.work import WorkItem as WorkItem
    from ledgerwork.api.workflows import Budget as Budget
    from ledgerwork.api.workflows import Workflow as Workflow
    from ledgerwork.core.errors import BrokenStream as BrokenStream
    from ledgerwork.core.errors import DatabaseRejected as DatabaseRejected
    from ledgerwork.core.errors import DatabaseUnavailable as DatabaseUnavailable
    from ledgerwork.core.errors import IdConflict as IdConflict
    from ledgerwork.core.errors import InnerStepFailed as InnerStepFailed
    from ledgerwork.core.errors import InvalidValue as InvalidValue
    from ledgerwork.core.errors import LedgerworkError as LedgerworkError
    from ledgerwork.core.errors import NewerStream as NewerStream
    from ledgerwork.core.errors import NotFound as NotFound
    from ledgerwork.core.errors import PayloadError as PayloadError
    from ledgerwork.core.errors import Refused as Refused
    from ledgerwork.core.errors import ResultTimeout as ResultTimeout
    from ledgerwork.core.errors import RunCancelled as RunCancelled
    from ledgerwork.core.errors import RunErased as RunErased
    from ledgerwork.core.errors import RunFailed as RunFailed
    from ledgerwork.core.errors import SchemaError as SchemaError
    from ledgerwork.core.errors import UsageError as UsageError
    from ledgerwork.core.governance import SourceTooLarge as SourceTooLarge
    from ledgerwork.core.graphs.inputs import InvalidInput as InvalidInput
    from ledgerwork.core.graphs.validator import InvalidWorkflow as InvalidWorkflow
    from ledgerwork.core.limits import Limits as Limits
    from ledgerwork.engine.governance.publishing import Published as Published

_NAMES = {
    "api.app": "App",
    "api.async_client": "AsyncClient AsyncRun AsyncSchedule AsyncWorkItem",
    "api.channels": "Mention SendSignal StartRun",
    "api.client": "Client",
    "api.context": "ACCEPT KEEP NOT_DONE REDO Context Fail Flake NotDone Remediation Ruling",
    "api.drafts": "Node",
    "api.flow": "Flow",
    "api.limiting": "Limit",
    "api.references": "Reference",
    "api.runs": "Cancellation Run",
    "api.schedules": "Schedule",
    "api.steps": "Retry Step",
    "api.work": "WorkItem",
    "api.workflows": "Budget Workflow",
    "core.errors": "BrokenStream DatabaseRejected DatabaseUnavailable IdConflict InvalidValue LedgerworkError "
    "InnerStepFailed NewerStream NotFound PayloadError Refused ResultTimeout RunCancelled RunFailed "
    "RunErased SchemaError UsageError",
    "core.governance": "SourceTooLarge",
    "core.graphs.inputs": "InvalidInput",
    "core.graphs.validator": "InvalidWorkflow",
    "core.limits": "Limits",
    "engine.governance.publishing": "Published",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'ledgerwork' has no attribute {name!r}")
        return getattr(import_module(f"ledgerwork.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
