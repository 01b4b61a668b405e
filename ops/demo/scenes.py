"""The scenes of the demo. Each starts with two live workers, stages one fault, and checks what came of it."""

import signal

from ledgerwork.core.errors import DatabaseRejected
from ledgerwork.core.events.streams import RUN
from ledgerwork.engine.operations.audit import audit
from ledgerwork.ops.demo import shop
from ledgerwork.ops.demo.narrator import Narrator, money
from ledgerwork.ops.demo.stage import Stage, expect

_FORGERY = """
UPDATE {s}.events SET payload = jsonb_set(payload::jsonb, '{cents}', '900')::json
WHERE stream = 'run/order-4' AND type = 'effect.confirmed'
"""


def _crash(stage: Stage, tell: Narrator) -> None:
    stall = stage.provider.stall("order-1", "after_charging")
    run = stage.order(1, 1999)
    stage.until("the provider to take the money", stall.reached.is_set)
    tell.events(run)

    victim = stage.worker_of(run, "charge")
    pid = stage.workers[victim].pid
    stage.kill(victim)
    stall.released.set()
    tell.fault(f"kill -9 {pid}: the card is charged, and {victim} never hears")
    stage.staff()

    stage.settle(run)
    tell.events(run)
    tell.verdict(stage, run, "succeeded", "valid", ledger=[1999])
    sources = [event.data["source"] for event in run.history() if event.type == "effect.confirmed"]
    expect("the source of the receipt", sources, ["reconciler"])
    tell.say("Charged once. Another worker found out what had happened before it acted.")


def _silence(stage: Stage, tell: Narrator) -> None:
    stage.provider.unreachable_for.add("order-2")
    tell.fault("the provider takes the money, then answers only with errors")
    run = stage.order(2, 4500)
    stage.settle(run)
    tell.events(run)
    tell.verdict(stage, run, "blocked", "partial", ledger=[4500])
    expect("the effect", [effect.state for effect in run.effects()], ["unknown"])
    expect("the inbox", [item.kind for item in stage.client.inbox() if item.run_id == run.id], ["unknown_effect"])
    tell.say("The step has retries left, and uses none: a guess would have charged twice.")


def _late_report(stage: Stage, tell: Narrator) -> None:
    stall = stage.provider.stall("order-3", "before_charging")
    run = stage.order(3, 1250)
    stage.until("the request to reach the provider", stall.reached.is_set)
    tell.events(run)

    sleeper = stage.worker_of(run, "charge")
    stage.workers[sleeper].send_signal(signal.SIGSTOP)
    tell.fault(f"{sleeper} freezes, with its request stuck on the way")
    stage.settle(run)
    tell.events(run)
    recorded = run.effects()[0].receipt

    tell.fault(f"the stuck request goes through, and {sleeper} wakes up")
    stall.released.set()
    stage.workers[sleeper].send_signal(signal.SIGCONT)
    stage.until("the late report to be disputed", lambda: run.effects()[0].disputed)
    tell.events(run)
    tell.verdict(stage, run, "succeeded", "disputed", ledger=[1250, 1250])
    expect("the receipt on record", run.effects()[0].receipt, recorded)
    tell.say("No engine can prevent this one. Both receipts are kept, and a person is told.")


def _forgery(stage: Stage, tell: Narrator) -> None:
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


def _refund(stage: Stage, tell: Narrator) -> None:
    run = stage.order(5, 3000, country="AQ")
    stage.settle(run)
    tell.events(run)
    tell.verdict(stage, run, "failed", "valid", ledger=[3000, -3000])
    expect("the effect", [effect.state for effect in run.effects()], ["compensated"])
    tell.say("Refunded with the original receipt. The run failed, and its record is sound.")


def _unaccepted(stage: Stage, tell: Narrator) -> None:
    for role in ("executor", "reviewer"):
        stage.client.grant(shop.AGENT, role)
    planner = stage.client_as("pat")
    planner.work("policy").create("Write the refund policy", to="writer")
    planner.work("mailing").create("Send it to every customer", to="writer", depends_on=["policy"])
    stage.until("the agent to report", lambda: stage.client.works("review"))
    tell.objects(stage, "policy")

    tell.fault("the agent, which is a reviewer too, accepts its own report")
    attempt = stage.client_as(shop.AGENT).work("policy").accept()
    expect("the agent's own acceptance", attempt.standing, "rejected")
    tell.objects(stage, "policy")

    (waiting,) = stage.client.work("mailing").show().runs
    run = stage.client.run(waiting.id)
    reason = stage.until("the mailing to wait", lambda: "not accepted" in (said := run.info().reason or "") and said)
    expect("the mailing's attempts", run.attempts(), [])
    tell.gap()
    tell.fact("mailing", str(reason))
    tell.work(stage, "policy", "review", "valid", accepted=False)
    tell.say("The run succeeded. Acceptance is someone else's decision, and what depends on it waits.")


def _dispute(stage: Stage, tell: Narrator) -> None:
    for reviewer in ("rae", "rob"):
        stage.client.grant(reviewer, "reviewer")
    rae, rob = (stage.client_as(reviewer).work("policy") for reviewer in ("rae", "rob"))
    approval = rae.review("approve", "Clear and fair")
    rob.review("reject", "30 days is too long")
    tell.objects(stage, "policy")
    tell.work(stage, "policy", "review", "disputed", accepted=False)
    (item,) = (item for item in stage.client.inbox() if item.work_id == "policy")
    tell.fact("inbox", f"for {item.who}: {item.reason}")

    tell.gap()
    expect("the decision", stage.client.work("policy").resolve(approval.id, "30 days is the law").standing, "valid")
    expect("the acceptance", rae.accept().standing, "valid")
    tell.objects(stage, "policy")
    tell.work(stage, "policy", "done", "valid", accepted=True)
    stage.until("the mailing to run", lambda: stage.client.works("review"))
    tell.work(stage, "mailing", "review", "valid", accepted=False)
    tell.say("Both reviews stay on record. The acceptance opened the mailing's gate, and its run has reported.")


SCENES = {
    "A worker is killed right after the charge": _crash,
    "Nobody can tell whether the charge happened": _silence,
    "A late report contradicts the record": _late_report,
    "Someone forges an event": _forgery,
    "The shipment fails after the card was charged": _refund,
    "An agent's task is done, but not accepted": _unaccepted,
    "Two reviewers disagree, until an authority decides": _dispute,
}
