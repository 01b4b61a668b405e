"""What a running function asks of its run: to record calls, to call them off, and to continue as new."""

from typing import Any

from ledgerwork.core.events import control as ev
from ledgerwork.core.events.functions import FunctionContinued
from ledgerwork.core.events.runs import AttemptEnded, StepScheduled
from ledgerwork.core.graphs import secrets
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.control import races
from ledgerwork.core.runs.decision import Decision
from ledgerwork.core.runs.limits import budgets
from ledgerwork.core.runs.state import Step
from ledgerwork.core.runs.state.step import is_recorded_value
from ledgerwork.core.runs.steps import answers, inner_steps, progress


def make(d: Decision, request: commands.Calls) -> None:
    """Only the open attempt records anything. A call's name and place come from what that attempt has replayed."""
    function = d.state.steps[d.state.attempts[request.attempt].step_id]
    race_ids: dict[int, int] = {}
    for each in request.requests if function.attempt == request.attempt else ():
        if isinstance(each, commands.InnerStep):
            if not (each.policy or each.awaited):
                _record(d, each)
            elif not d.state.halts(function):
                _begin(d, each, each.race and race_ids.setdefault(each.race, d.state.seq))
        elif isinstance(each, commands.CallOff):
            if (step := d.state.latest(each.node)) and not d.state.halts(function):
                races.call_off(d, step)
        elif isinstance(each, commands.PassOver):
            races.pass_over(d, each)
        elif isinstance(each, commands.Progress):
            progress.stage(d, each)
        elif isinstance(each, commands.SetState):
            answers.set_state(d, each)
        elif isinstance(each, commands.Reply):
            answers.reply(d, each)
        else:
            progress.spend(d, each)


def _fields(call: commands.InnerStep) -> dict[str, Any]:
    return {"attempt": call.attempt, "name": call.name, "digest": call.digest}


def _record(d: Decision, call: commands.InnerStep) -> None:
    """A message counts as an effect of the call if it goes to a subscriber that has one."""
    if call.failed:
        d.about(call.step_id, ev.InnerFailed, call.payload, **_fields(call))
    else:
        recipients = d.command.subscriptions.recipients
        stands = bool(call.messages) and any(each.effect for topic, _ in call.messages for each in recipients(topic))
        d.about(call.step_id, ev.InnerRecorded, call.payload, stands=stands, reads=call.reads, **_fields(call))
        d.emit(call.messages)
    if (d.state.graph.budget or d.state.origin.budgeted) and not is_recorded_value(call.name):
        budgets.count_plain_call(d)


def _begin(d: Decision, call: commands.InnerStep, race: int) -> None:
    if call.awaited:
        d.about(call.step_id, ev.InnerAwaited, call.payload, awaited=call.awaited, race=race, **_fields(call))
    else:
        inner_steps.queue(d, call, race)


def put_aside(d: Decision, function: Step, report: commands.Report) -> None:
    """The function is called again when one of its calls ends, or at once if one has that its worker had not seen."""
    d.about(function.id, AttemptEnded, of=report.attempt, outcome="suspended")
    if d.state.calls.last_end > report.seen:
        d.about(function.id, StepScheduled, kind="run", cause="resumed")


def continue_as_new(d: Decision, function: Step, report: commands.Report) -> None:
    input = secrets.in_input(d.state.graph, report.payload or b"{}")
    answers.drop_requests(d)
    d.about(function.id._replace(visit=function.id.visit + 1), FunctionContinued, input, of=report.attempt)
