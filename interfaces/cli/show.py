"""`show`: prints one run in full."""

from dataclasses import replace
from typing import Any

from ledgerwork.core import payloads
from ledgerwork.core.names import check_name
from ledgerwork.core.runs.status import describe
from ledgerwork.interfaces.agent_sessions import AgentSession
from ledgerwork.interfaces.cli import output, tables, truncate
from ledgerwork.interfaces.cli.command import AsJson, RunId, Site, command
from ledgerwork.interfaces.cli.truncate import Row, is_under, label
from ledgerwork.interfaces.dossier import Dossier, OpenApproval, read_dossier
from ledgerwork.projections.read.channels import ChannelFact
from ledgerwork.projections.read.queries import AttemptInfo, EffectInfo, StepInfo

# The parts of a report that have a node and a path, and for the others, the fields by which `--node` finds a row.
_PLACED = ("steps", "attempts", "sessions", "effects", "children", "approvals")
_NAMED_BY = {
    "signals": ["name"],
    "progress": ["node"],
    "channel_facts": ["node", "channel"],
    "deliveries": ["subscriber"],
}


@command
def show(
    site: Site, run: RunId, only: truncate.Only = None, whole: truncate.Everything = False, as_json: AsJson = False
) -> None:
    run_id = check_name(run, "A run's id")
    dossier = site.engine.read(lambda session: read_dossier(session, run_id), snapshot=True)
    if only is not None:
        dossier = _narrowed(dossier, only)
    if as_json:
        parts = dict(vars(dossier))
        output.print_json(vars(parts.pop("run")) | vars(parts.pop("values")) | parts)
    else:
        _print_run(dossier)
        sections = _sections(dossier).items()
        whole = whole or only is not None
        truncate.mention(sum(truncate.table(*section, title, whole=whole) for title, section in sections))


def _narrowed(dossier: Dossier, wanted: list[str]) -> Dossier:
    def places(part: str, row: Any) -> list[tuple[str, str]]:
        if part in _NAMED_BY:
            return [(name, "") for field in _NAMED_BY[part] if (name := getattr(row, field))]
        return [(row.node, row.path)]

    parts = {part: getattr(dossier, part) for part in (*_PLACED, *_NAMED_BY)}
    known = truncate.names(place for part, rows in parts.items() for row in rows for place in places(part, row))
    only = truncate.chosen(wanted, known, lambda text: f"Run {dossier.run.id!r} has not come to a node {text!r}.")
    kept: dict[str, Any] = {
        part: [row for row in rows if any(is_under(*place, only) for place in places(part, row))]
        for part, rows in parts.items()
    }
    return replace(dossier, refusals=[], **kept)


def _print_run(dossier: Dossier) -> None:
    run = dossier.run
    tables.fields(
        {
            "run": run.id,
            "workflow": f"{run.workflow} (version {run.version[:12]})",
            "parent": run.parent_id,
            "fork of": dossier.fork_of,
            "forks": ", ".join(dossier.forks) or None,
            "work": run.work_id,
            "subject": run.subject,
            "status": run.status,
            "standing": run.standing,
            "reason": run.reason,
            "started": run.created_at,
            "wakes": run.wake_at,
            "finished": run.finished_at,
            "erased": run.erased_at,
            "cost": f"{dossier.cost:,.6f}".rstrip("0").rstrip(".") if dossier.cost else None,
            "input": output.preview(dossier.values.input),
            "output": output.preview(dossier.values.output),
        }
    )
    for asked in dossier.approvals:
        output.say()
        output.say("Waiting for approval")
        terms = {"node": _node(asked), "title": asked.title, "role": asked.role, "digest": asked.digest}
        tables.fields(terms | {"params": output.as_json(asked.params)})


def _sections(dossier: Dossier) -> dict[str, tuple[tuple[str, ...], list[Row]]]:
    children = [
        Row((label(c.node, c.path), c.run.id, c.run.status, c.run.reason), c.node, c.path, c.run.status)
        for c in dossier.children
    ]
    signals = [
        Row((s.name, s.at, s.by, s.state, output.preview(s.payload)), s.name, str(number), s.state)
        for number, s in enumerate(dossier.signals)
    ]
    progress = [
        Row((p.node, p.at, p.stage, output.preview(p.fact)), p.node, str(number), "more")
        for number, p in enumerate(dossier.progress)
    ]
    deliveries = [
        Row((d.id, d.topic, d.subscriber, d.state, d.attempts, _error(d.error)), d.subscriber, d.id, d.state)
        for d in dossier.deliveries
    ]
    refusals = [
        Row((e.at, e.actor, output.preview(e.data), output.preview(e.payload)), "", "", "") for e in dossier.refusals
    ]
    attempts, facts = [*map(_attempt, dossier.attempts)], [*map(_channel_fact, dossier.channel_facts)]
    return {
        "Steps": (("node", "status", "attempts", "result"), [*map(_step, dossier.steps)]),
        "Attempts": (("node", "kind", "no", "cause", "worker", "outcome", "detail"), attempts),
        "Sessions": (("node", "no", "state", "id", "host", "detail"), [*map(_session, dossier.sessions)]),
        "Effects": (("node", "state", "key", "receipt"), [*map(_effect, dossier.effects)]),
        "Children": (("node", "run", "status", "reason"), children),
        "Signals": (("name", "at", "by", "state", "payload"), signals),
        "Progress": (("node", "at", "stage", "fact"), progress),
        "Deliveries": (("id", "topic", "subscriber", "state", "attempts", "error"), deliveries),
        "Channels": (("channel", "fact", "about", "state", "by", "detail"), facts),
        "Refused starts": (("at", "by", "asked for", "input"), refusals),
    }


def _step(step: StepInfo) -> Row:
    state = "degraded" if step.degraded else step.status
    return _placed(step, state, step.status, step.attempts or None, _result(step))


def _attempt(attempt: AttemptInfo) -> Row:
    state = attempt.outcome or "open"
    kind = attempt.role if attempt.role in ("hook", "validation") else attempt.kind
    return _placed(attempt, state, kind, attempt.number, attempt.cause, attempt.worker, state, _ending(attempt))


def _session(session: AgentSession) -> Row:
    tokens = session.tokens if isinstance(session.tokens, dict) else {}
    details = {"exit status": session.exit_status, "cost": session.cost, **tokens}
    said = [f"{name} {value}" for name, value in details.items() if value is not None]
    detail = ", ".join(["resumed"] * bool(session.resumes) + (said or [session.folder or ""]))
    state = session.state.removeprefix("reported: ")
    return _placed(session, state, session.attempt, session.state, session.session_id, session.host, detail)


def _effect(effect: EffectInfo) -> Row:
    said = f"{effect.state}, disputed" if effect.disputed else effect.state
    return _placed(effect, "disputed" if effect.disputed else said, said, effect.key, output.preview(effect.receipt))


def _channel_fact(fact: ChannelFact) -> Row:
    about = label(fact.node, fact.path or "") if fact.node else "the run"
    took = None if fact.took_ms is None else f"in {fact.took_ms:,} ms"
    repeats = f"repeats dropped: {fact.repeats:,}" if fact.repeats else None
    detail = "; ".join(filter(None, (took, fact.detail, repeats)))
    cells = (fact.channel, fact.fact, about, fact.state, fact.actor, detail)
    return Row(cells, fact.channel, f"{fact.record_id} {fact.fact} {fact.delivery_id}", fact.state)


def _placed(row: StepInfo | AttemptInfo | EffectInfo | AgentSession, state: str, *cells: object) -> Row:
    return Row((_node(row), *cells), row.node, row.path, state)


def _node(row: StepInfo | AttemptInfo | EffectInfo | OpenApproval | AgentSession) -> str:
    return label(row.node, row.path) + (f" (visit {row.visit})" if row.visit > 1 else "")


def _result(step: StepInfo) -> str:
    if step.degraded:
        return f"degraded: fell back to {output.preview(step.output) or 'null'}"
    return output.preview(step.output) if step.status == "succeeded" else _error(step.error)


def _ending(attempt: AttemptInfo) -> str:
    if attempt.ended_at is None:
        return f"since {attempt.started_at.isoformat(timespec='seconds')}"
    took = f"{(attempt.ended_at - attempt.started_at).total_seconds():.2f} s"
    late = attempt.late_outcome and f"reported late: {attempt.late_outcome}"
    return "; ".join(filter(None, (took, late, _error(attempt.error))))


def _error(error: Any) -> str:
    if isinstance(error, dict) and {"type", "message"} <= error.keys():
        return describe(payloads.dump(error))
    return output.preview(error)
