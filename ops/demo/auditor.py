"""The last scene: the database's owner forges an approval, and an auditor finds it from outside."""

import os
from base64 import b64decode

from ledgerwork.api.client.runs import Run
from ledgerwork.core import payloads
from ledgerwork.core.durations import to_datetime
from ledgerwork.core.events import chain
from ledgerwork.core.events.chain import SALT_BYTES, Head
from ledgerwork.core.events.control import ApprovalDecided
from ledgerwork.core.events.model import Event, Reference
from ledgerwork.core.events.runs import StepSucceeded
from ledgerwork.core.events.streams import RUN, SOURCE
from ledgerwork.core.governance import build_object
from ledgerwork.core.governance.sources import Source, pack, source_number, source_stream
from ledgerwork.engine.governance import keys
from ledgerwork.engine.operations.rebuild import rebuild
from ledgerwork.ops.demo.narrator import Narrator, money
from ledgerwork.ops.demo.stage import Stage, expect
from ledgerwork.projections.read.rows import EventInfo
from ledgerwork.store import bulk, log
from ledgerwork.store.signing_keys import make_key

_APPROVER, _ROLE, _NODE = "fay", "finance", "approval"
_BUNDLE = ("bundle", "evidence", "--key", "operator.key", "--workflow", "payout")
_VERIFY = ("verify", "evidence", "--public-key", "operator.key.pub")


def forged_approval(stage: Stage, tell: Narrator) -> None:
    her_key = make_key(stage.folder / "fay.key")
    key_id = stage.engine.transact(lambda tx: keys.add(tx.ledger, _APPROVER, b64decode(her_key.public_key)))
    stage.client.grant(_APPROVER, _ROLE)
    tell.fact("profile", f"{_APPROVER} approves payouts, and signs with her key {key_id}")

    honest, _ = _ask(stage, "payout-1", "ACME", 125_000)
    stage.client_as(_APPROVER, her_key).run(honest.id).approve(_NODE)
    _tell_payment(stage, tell, honest, 125_000)

    forged, request = _ask(stage, "payout-2", "the owner's cousin", 990_000)
    _forge(stage, forged, request)
    tell.fault(f"the owner lifts the guard, and inserts an approval by {_APPROVER}, with correct hashes")
    _tell_payment(stage, tell, forged, 990_000)

    tell.gap()
    make_key(stage.folder / "operator.key")
    tell.fact("operator", f"$ ledgerwork {' '.join(_BUNDLE)}")
    status, said = stage.command(*_BUNDLE)
    tell.quote(said.splitlines())
    expect("the exit status of bundle", status, 0)

    tell.gap()
    tell.fact("auditor", f"$ ledgerwork {' '.join(_VERIFY)}")
    status, said = stage.command(*_VERIFY, with_database=False)
    verdict, *rest = said.split("\n\n")
    sections = {lines[0]: lines[1:] for lines in map(str.splitlines, rest)}
    findings, approvals = sections.get("Findings", []), sections.get("Approvals", [])
    shown = [line for line in approvals if line.split()[0] not in ("title", "digest", "asked")]
    tell.quote([verdict, "Findings", *findings, "Approvals", *shown])
    expect("the exit status of verify", status, 1)
    named = {name for _, name, *_ in map(str.split, findings) if not name.startswith(SOURCE)}
    expect("the runs that verify names", named, {RUN + forged.id})
    tell.gap()
    tell.say("Every hash is right, and the operator has signed it all. But the owner could not sign as Fay.")


def _ask(stage: Stage, run_id: str, to: str, cents: int) -> tuple[Run, EventInfo]:
    run = stage.client.start("payout", {"to": to, "cents": cents}, id=run_id)

    def request() -> EventInfo | None:
        return next((event for event in run.history() if event.type == "approval.requested"), None)

    return run, stage.until(f"{run_id} to ask for its approval", request)


def _tell_payment(stage: Stage, tell: Narrator, run: Run, cents: int) -> None:
    stage.settle(run)
    expect(f"the provider's ledger for {run.id}", [entry.cents for entry in stage.provider.entries(run.id)], [-cents])
    by = next(event.actor for event in run.history() if event.type == ApprovalDecided.type)
    tell.fact(
        run.id, f"approved by {by}, so {stage.worker_of(run, 'transfer')} pays {money(cents)} to {run.result()['to']}"
    )


def _forge(stage: Stage, run: Run, request: EventInfo) -> None:
    """Write all that a real approval would, but for her signature. Then bring the tables into line."""
    stream, digest, id = RUN + run.id, request.data["digest"], "decision-forged"
    with stage.engine.database.session() as session:
        session.execute("BEGIN; ALTER TABLE {s}.events DISABLE TRIGGER USER")
        now, head = log.now(session), log.read(session, {stream: 0})[stream][-1].head
        proof = Reference("proved_by", f"owner/{session.execute('SELECT current_user')[0][0]}")
        decision = build_object(
            id=id,
            type="DECISION",
            creator=_APPROVER,
            role=_ROLE,
            work_id=id,
            carrier_id=id,
            stream=f"{_APPROVER}@{id}",
            sequence=1,
            created_at=to_datetime(now),
            lifecycle="delivery",
            state="open",
            body={"run": run.id, "node": _NODE, "path": "", "visit": 1, "decision": "approve", "params_digest": digest},
        )
        stored, payload = pack(Source(f"published/{id}", decision))
        source = source_stream((source_number(log.last_stream(session, SOURCE) or "") or 0) + 1)
        decided = ApprovalDecided(node=_NODE, approved=True, digest=digest)
        events = [
            Event(decided, now, _APPROVER, None, (Reference("decision", id), proof)),
            Event(StepSucceeded(node=_NODE), now, _APPROVER, payloads.dump(request.payload["params"])),
        ]
        salts = (os.urandom(SALT_BYTES) for _ in range(2))
        records = chain.seal_all(source, Head(), [Event(stored, now, _APPROVER, payload, (proof,))], salts)
        bulk.write(session, {log.APPEND: [*records, *chain.seal_all(stream, head, events, salts)]})
        session.execute("ALTER TABLE {s}.events ENABLE TRIGGER USER; COMMIT")
    rebuild(stage.engine)
