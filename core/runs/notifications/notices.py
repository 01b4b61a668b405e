"""What a run owes the people who follow it on a channel: cards, progress and its result.

Each is a delivery, recorded by the decision that gives rise to it. So no ending can leave a card open without a
close on record. Posts keep their order in one line. Closes have another, and neither waits for the other.
"""

from itertools import islice
from typing import Any

from msgspec.structs import replace

from ledgerwork.core import payloads
from ledgerwork.core.durations import to_datetime
from ledgerwork.core.events import channels as ev
from ledgerwork.core.events import control
from ledgerwork.core.events import runs as run_ev
from ledgerwork.core.events.model import Event
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.runs import commands, status
from ledgerwork.core.runs.decision import Decision
from ledgerwork.core.runs.notices import WHOLE_RUN, Notice, Notices
from ledgerwork.core.runs.notifications import summaries
from ledgerwork.core.runs.state import RunState, Step
from ledgerwork.core.runs.steps.failure_policy import settle

# How long a stage waits for others to share its message, and how many may.
GATHER_MS = 500
MOST_STAGES = 10
# A step that repeats itself in a tight loop must not fill the log.
MOST_REPEATS_COUNTED = 100


def begin(d: Decision, audience: ev.Audience) -> None:
    d.record(ev.Followed(audience))
    if audience.root is None:
        post(d, "control")


def of_child(state: RunState) -> ev.Audience | None:
    """A child speaks in the thread of the run at the top."""
    audience = state.following and state.following.audience
    return replace(audience, root=audience.root or state.id) if audience else None


def follow(d: Decision, before: RunState) -> None:
    """Record the notices that the decision's events so far call for."""
    events = list(d.events)
    changed = [
        key for key in islice(d.state.changed, len(d.state.changed) - len(before.changed)) if type(key) is not int
    ]
    for event in events:
        _tell(d, event)
    for step_id in dict.fromkeys(reversed(changed)):
        assert isinstance(step_id, StepId)
        step = d.state.steps[step_id]
        if step.request and not step.waiting:
            _end(d, step_id, _outcome(step))
        elif step_id.role == "delivery" and int(step_id.path) in _following(d).notices:
            _close_if_due(d, int(step_id.path))


def _tell(d: Decision, event: Event) -> None:
    fact, state = event.data, d.state
    at_top = _following(d).audience.root is None
    if isinstance(fact, control.ApprovalRequested):
        _end(d, fact.step_id, {"outcome": "withdrawn"})
        post(d, "approval", event.payload, fact.step_id)
    elif isinstance(fact, control.ProgressMade):
        _stage(d, event.payload)
    elif isinstance(fact, run_ev.RunBlocked):
        _stage(d, payloads.dump({"stage": "Blocked", "fact": summaries.brief(state), "details": status.reason(state)}))
    elif isinstance(fact, run_ev.RunResumed):
        _stage(d, payloads.dump({"stage": "Resumed", "fact": None}))
    elif isinstance(fact, run_ev.RunRetried) and at_top and WHOLE_RUN not in _following(d).live:
        post(d, "control")
    elif isinstance(fact, run_ev.RunSucceeded | run_ev.RunFailed | run_ev.RunCancelled) and at_top:
        outcome = fact.type.removeprefix("run.")
        _end(d, WHOLE_RUN, {"outcome": outcome})
        output = payloads.decode(event.payload or payloads.NULL)
        post(d, "result", payloads.dump(summaries.summary(state) | {"output": output}))


def _outcome(approval: Step) -> dict[str, Any]:
    request = approval.request
    assert request
    if request.decided_by:
        return {"outcome": "approved" if request.approved else "rejected", "by": request.decided_by}
    return {"outcome": "withdrawn" if approval.outcome == "cancelled" else "expired"}


def post(d: Decision, kind: ev.NoticeKind, content: bytes | None = None, about: StepId | None = None) -> Step:
    return _deliver(d, kind, content, about=about)


def _deliver(d: Decision, kind: ev.NoticeKind, content: bytes | None, **fields: Any) -> Step:
    audience = _following(d).audience
    policy = audience.closes if kind == "close" else audience.posts
    d.record(run_ev.MessageEmitted(f"channel.{kind}", (policy,)), content)
    return d.about(StepId(policy.step, str(d.state.deliveries), role="delivery"), ev.Noticed, kind=kind, **fields)


def _stage(d: Decision, stage: bytes | None) -> None:
    following = _following(d)
    last = following.notices.get(following.last_post)
    if last and last.kind == "progress" and len(last.stages) + 1 < MOST_STAGES and not _delivery(d, last).runs:
        d.about(last.delivery, ev.StageJoined, stage)
    elif (step := post(d, "progress", stage)).work:  # one that waits in line gathers meanwhile
        d.about(step.id, run_ev.StepScheduled, kind="run", cause="message", delay_ms=GATHER_MS)


def count_repeat(d: Decision) -> None:
    following = _following(d)
    if following.last_progress and following.repeats < MOST_REPEATS_COUNTED:
        d.about(following.notices[following.last_progress].delivery, ev.StageRepeated)


def _end(d: Decision, about: StepId, ending: dict[str, Any]) -> None:
    following = _following(d)
    if number := following.live.get(about):
        said = payloads.dump(ending | {"at": to_datetime(d.command.at).isoformat()})
        d.about(following.notices[number].delivery, ev.CardEnded, said)
        _close_if_due(d, number)


def _close_if_due(d: Decision, number: int) -> None:
    """A card is closed once it has both been posted and ended, in whichever order."""
    card = _following(d).notices[number]
    if card.ended and not card.partner and _delivery(d, card).outcome == "succeeded":
        _deliver(d, "close", None, card=number)


def sweep(d: Decision, request: commands.Sweep) -> None:
    """Try again with a card that may still have its buttons: look it up if it is in doubt, or else close it."""
    notices = _following(d).notices
    card = notices[request.card]
    step = _delivery(d, notices[card.partner] if card.partner else card)
    if step.hold == "unknown" or (card.partner and step.outcome == "failed"):
        d.about(step.id, run_ev.StepReopened)
        settle(d, step.id)


def adopt(d: Decision, request: commands.Adopt) -> None:
    """Close the card of a run that can record nothing itself."""
    d.record(ev.Followed(request.audience))
    _deliver(d, "close", request.posted)


def _following(d: Decision) -> Notices:
    assert d.state.following
    return d.state.following


def _delivery(d: Decision, notice: Notice) -> Step:
    return d.state.steps[notice.delivery]
