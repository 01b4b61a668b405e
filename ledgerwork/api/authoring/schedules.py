"""Checking what `app.schedule` is given, so that a mistake is reported on the line that makes it."""

import time
from typing import TypedDict, get_args
from zoneinfo import ZoneInfo

from ledgerwork.api import codecs
from ledgerwork.api.authoring.options import check_choice, check_options
from ledgerwork.api.authoring.workflows import Workflow
from ledgerwork.core import cron, schedules
from ledgerwork.core.durations import Duration, to_ms
from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.events.schedules import Missed, Overlap, Terms
from ledgerwork.core.graphs import secrets
from ledgerwork.core.graphs.inputs import InvalidInput, check_input
from ledgerwork.core.names import check_addressable
from ledgerwork.core.schedules import Declaration
from ledgerwork.core.size_limits import Limits

# No worker is exactly on time.
_LEAST_TOLERANCE_MS = 1000


class ScheduleOptions(TypedDict, total=False):
    name: str
    input: object
    missed: Missed
    overlap: Overlap
    tolerance: Duration


def declaration(
    workflow: str, line: str, zone: str | ZoneInfo, limits: Limits, options: ScheduleOptions
) -> Declaration:
    check_options(options, ScheduleOptions)
    name = check_addressable(schedules.check_schedule_name(options.get("name", workflow)), "A schedule's name")
    zone = str(zone)
    cron.check(line, zone)
    cron.next_fire(line, zone, _now())
    missed, overlap = options.get("missed", "latest"), options.get("overlap", "allow")
    check_choice("missed", missed, get_args(Missed))
    check_choice("overlap", overlap, get_args(Overlap))
    tolerance_ms = to_ms(options.get("tolerance", "1m"), "tolerance")
    if tolerance_ms < _LEAST_TOLERANCE_MS:
        raise InvalidValue("tolerance= must be at least a second, or every slot could count as missed.")
    input = codecs.ANY.encode(options["input"], "input", limits) if "input" in options else None
    terms = Terms(workflow, " ".join(line.split()), zone, missed, overlap, tolerance_ms, schedules.input_digest(input))
    return Declaration(name, terms, input)


def checked(declared: Declaration, workflow: Workflow) -> Declaration:
    """Check the schedule's input against its workflow, and mark the secrets in it.

    This is separate from `declaration` because a graph is final only once its module has been imported.
    """
    name, terms, input = declared
    try:
        ignores_slot = workflow.graph.is_function and workflow.check_inputs(()) is None
        check_input(workflow.graph, input or (b"{}" if ignores_slot else schedules.input_for(None, terms, _now())))
    except InvalidInput as error:
        default = "" if input else ' With no input=, it is {"slot": ...}.'
        raise InvalidInput(f"The schedule {name!r} could start no run. {error}{default}") from None
    return Declaration(name, terms, input and secrets.in_input(workflow.graph, input))


def _now() -> int:
    return time.time_ns() // 1000
