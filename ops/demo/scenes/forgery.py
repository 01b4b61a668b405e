"""Someone with the owner's rights rewrites history. The run is quarantined."""

from ledgerwork.core.errors import DatabaseRejected
from ledgerwork.core.events.streams import RUN
from ledgerwork.engine.operations.audit import audit
from ledgerwork.ops.demo.narrator import Narrator, money
from ledgerwork.ops.demo.stage import Stage, expect

TITLE = "Someone forges an event"

_FORGERY = """
UPDATE {s}.events SET payload = jsonb_set(payload::jsonb, '{cents}', '900')::json
WHERE stream = 'run/order-4' AND type = 'effect.confirmed'
"""


def play(stage: Stage, tell: Narrator) -> None:
    run = stage.order(4, 9900)
    stage.settle(run)
    tell.events(run)

    tell.fault("UPDATE events, to make the receipt show less")
    refusal = _refusal_of(stage, _FORGERY) or ""
    expect("the database's refusal", "History only grows" in refusal, True)
    tell.fact("postgres", refusal)

    unguarded = (
        f"ALTER TABLE {{s}}.events DISABLE TRIGGER USER; {_FORGERY}; ALTER TABLE {{s}}.events ENABLE TRIGGER USER"
    )
    expect("the refusal without the guard", _refusal_of(stage, unguarded), None)
    forged = next(event for event in run.history() if event.type == "effect.confirmed")
    tell.fault(f"the owner lifts the guard: event {forged.seq} now says {money(forged.payload['cents'])}")

    findings = audit(stage.engine).findings
    for finding in findings:
        tell.fact("audit", finding.detail)
    expect("the findings", [(finding.kind, finding.stream) for finding in findings], [("broken", RUN + run.id)])
    tell.verdict(stage, run, "blocked", "quarantined", ledger=[9900])
    tell.say("The hash chain gives it away. That run is set aside, and the others go on.")


def _refusal_of(stage: Stage, sql: str) -> str | None:
    try:
        with stage.engine.database.session() as session:
            session.execute(sql)
    except DatabaseRejected as error:
        return str(error).partition("refused a statement: ")[2]
    return None
