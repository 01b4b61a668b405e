"""An act counts under a name only if Postgres, or that person's signature, proves the name."""

import json
from datetime import UTC, datetime
from itertools import count

import pytest

from ledgerwork import App, Context, Refused, Unproved
from ledgerwork.core.events import catalog, chain, channels, conflicts, control, proofs, recovery, runs
from ledgerwork.core.events.chain import Head, seal
from ledgerwork.core.events.governance import ProfileSet
from ledgerwork.core.events.model import KNOWN, Event, Reference
from ledgerwork.core.events.proofs import DatabaseRoleSet, Proof
from ledgerwork.core.events.tokens import SignedIn, TokenCreated, TokenRevoked
from ledgerwork.core.governance import Profile, build_object, builtin_profile
from ledgerwork.core.governance.sources import Source, pack, source_stream
from ledgerwork.core.proofs import AuthorityHistory
from ledgerwork.core.runs.state.approvals import params_digest
from ledgerwork.engine.operations import signins, tokens
from ledgerwork.engine.operations.audit import audit
from ledgerwork.engine.operations.rebuild import rebuild
from ledgerwork.store import log
from ledgerwork.testing import Harness
from support.bundles import write
from support.logins import Logins, new_key, public_bytes, with_keys
from support.waiting import PATIENCE, until

app = App()
paid = []


@app.step(effect="once")
def pay(cents: int) -> str:
    paid.append(cents)
    return "receipt"


@app.step(effect="once")
def vanish() -> str:
    raise ConnectionError


@app.durable
async def payout(ctx: Context, cents: int) -> str:
    approved = await ctx.approval("Pay?", params=cents, role="finance")
    await ctx.step(pay, cents=approved.params)
    return approved.by


@app.workflow
def doubtful(flow):
    return flow.step(vanish)


@pytest.fixture
def logins(site):
    paid.clear()
    with Logins(site) as logins:
        yield logins


@pytest.fixture
def worker_role(site, logins):
    """A worker runs with it. A payout awaits Fay, a report awaits Rae, and an effect is unknown."""
    role = logins.role()
    for identity, held in {"fay": "finance", "eve": "executor", "rae": "reviewer"}.items():
        site.client.grant(identity, held)
    worker = site.worker(app, logins.url(role))
    eve = logins.client(role, "eve")
    eve.start(payout, {"cents": 5}, id="p")
    eve.start(doubtful, id="d")
    assert [eve.work("w").create("Do it").valid, eve.work("w").start().valid, eve.work("w").report("Done").valid]
    until(lambda: {"approval", "unknown_effect"} <= {item.kind for item in eve.inbox()})
    yield role
    site.stop(worker)


ACTS = {
    "approve": ("fay", lambda client: client.run("p").approve("approval")),
    "reject": ("fay", lambda client: client.run("p").reject("approval")),
    "review": ("rae", lambda client: client.work("w").review("approve")),
    "accept": ("rae", lambda client: client.work("w").accept()),
    "grant": ("tester", lambda client: client.grant("mal", "finance")),
    "revoke": ("tester", lambda client: client.revoke("eve", "executor")),
    "token": ("tester", lambda client: tokens.create(client._engine, "ada", "admin")),
    "profile": ("tester", lambda client: client.set_profile(with_keys(client.profile(), ada=new_key("ada")))),
    "resolve": ("oli", lambda client: client.run("d").resolve("vanish", "receipt")),
}


def acts_of(site, identity):
    query = "SELECT type, refs FROM events WHERE actor = %s AND refs::text LIKE '%%proved_by%%' ORDER BY at, stream"
    return [(kind, {ref["relation"]: ref["target"] for ref in refs}) for kind, refs in site.sql(query, identity)]


def test_a_workers_role_can_do_no_act_under_any_name(site, logins, worker_role):
    before = site.sql("SELECT count(*) FROM events")
    for identity, act in ACTS.values():
        for name in (identity, worker_role):
            with pytest.raises(Unproved, match="does not prove the identity"):
                act(logins.client(worker_role, name))
    with pytest.raises(Unproved):
        signins.begin(logins.client(worker_role, "tester")._engine, "0" * 16)
    assert (site.sql("SELECT count(*) FROM events"), paid) == (before, [])


@pytest.mark.parametrize("method", ["role", "key", "server", "owner"])
def test_each_way_of_proving_does_each_act_and_is_on_record(site, logins, worker_role, method):
    keys = {identity: new_key(identity) for identity in ("fay", "rae", "oli", "tester")}
    if method == "key":
        site.client.set_profile(with_keys(site.client.profile(), **keys))
    server = logins.role(vouches_with=(server_key := new_key()))
    for name in ("approve", "accept", "grant", "revoke", "token", "resolve", "profile"):
        assert not site.sql("SELECT 1 FROM findings WHERE code = 'SIGNATURE_UNVERIFIED'")
        identity, act = ACTS[name]
        role = {"role": logins.role(identity), "key": worker_role, "server": server, "owner": None}[method]
        signer = {"key": keys[identity], "server": server_key}.get(method)
        earlier = len(acts_of(site, identity))
        act(logins.client(role, identity, signer))
        assert {refs["proved_by"].partition("/")[0] for _, refs in acts_of(site, identity)[earlier:]} == {method}
    assert (site.client.run("p").result(PATIENCE), site.client.run("d").result(PATIENCE)) == ("fay", "receipt")
    assert (paid, site.client.work("w").show().state) == ([5], "done")


def test_a_persons_role_is_nobody_elses_and_makes_no_admin(site, logins, worker_role):
    role = logins.role("mal")
    for identity, act in ACTS.values():
        with pytest.raises(Unproved, match="This URL acts as --identity mal"):
            act(logins.client(role, identity))
    for name in ("token", "profile"):
        with pytest.raises(Unproved, match="do not make 'mal' an admin"):
            ACTS[name][1](logins.client(role, "mal"))
    assert not logins.client(role, "mal").grant("mal", "finance").valid


def test_an_identity_that_has_a_key_must_sign(site, logins, worker_role):
    key, server_key = new_key("fay"), new_key()
    site.client.set_profile(with_keys(site.client.profile(), fay=key))
    ways = [(None, None), (logins.role("fay"), None), (logins.role(vouches_with=server_key), server_key)]
    for role, signer in [*ways, (worker_role, new_key("fay"))]:
        with pytest.raises(Unproved, match="'fay' has a key, and has not signed it"):
            logins.client(role, "fay", signer).run("p").approve("approval")
    with pytest.raises(Unproved, match="does not prove the identity 'rae'"):
        logins.client(worker_role, "rae", key).work("w").accept()


def test_the_harness_also_makes_an_identity_with_a_key_sign():
    harness = Harness(app)
    harness.client.grant("fay", "finance")
    harness.client.set_profile(with_keys(harness.client.profile(), fay=(key := new_key())))
    run = harness.client.start(payout, {"cents": 5})
    harness.drain()
    with pytest.raises(Unproved):
        harness.client_as("fay").run(run.id).approve("approval")
    harness.client_as("fay", signer=key).run(run.id).approve("approval")
    assert run.result() == "fay"


def test_a_server_needs_both_its_role_and_its_key(site, logins, worker_role):
    server = logins.role(vouches_with=(key := new_key()))
    for role, signer in [(server, None), (server, new_key()), (worker_role, key)]:
        with pytest.raises(Unproved):
            logins.client(role, "fay", signer).run("p").approve("approval")


def raw_acts():
    profile = builtin_profile("mal")
    step = {"node": "n"}
    of_runs = [
        control.ApprovalDecided(**step, approved=True, digest="d"),
        control.DecisionRefused(**step, approved=True, reason="r"),
        control.SignalClosed(**step, by_person=True),
        conflicts.ConflictRuled(**step, ruling="redo"),
        recovery.DecisionExcused(**step),
        recovery.GapClosed(by_person=True),
        channels.Handled("dismissed"),
        runs.EffectResolved(**step, stands=True),
        runs.EffectCorrected(**step, stands=True),
        runs.EffectReinstated(**step),
        runs.MisreadingAccepted(**step),
        runs.MessagesDismissed(**step),
        runs.ExtraFound(**step, source="person", attempt=1),
        runs.ExtraSettled(**step, number=1, outcome="stands"),
        runs.EffectSetAside(**step),
        *(kind(**step, source="person") for kind in (runs.EffectConfirmed, runs.EffectNotDone)),
        *(kind(**step, source="person") for kind in (runs.EffectCompensated, runs.EffectKept)),
    ]
    return [
        *(("run/r", fact, None) for fact in of_runs),
        ("quarantine/run/r", catalog.QuarantineAcknowledged(1, "f"), None),
        ("token/t", TokenCreated("mal", "admin", "d"), None),
        ("token/t", TokenRevoked(), None),
        ("sign-in/s", SignedIn("t", 2**60), None),
        ("profile", ProfileSet(profile.digest), profile.to_json()),
        ("database-roles", DatabaseRoleSet("mal", "tester"), None),
    ]


def test_postgres_refuses_a_raw_insert_of_each_act_whatever_proof_it_claims(site, logins):
    key, server_key, own = new_key("k"), new_key(), new_key("k")
    site.client.set_profile(with_keys(site.client.profile(), mal=key))
    role, theirs, server = logins.role(), logins.role("tester"), logins.role(vouches_with=server_key)
    claims = [(None, None), (Proof("key", "k"), key), (Proof("key", "k"), own), (Proof("server", server), server_key)]
    claims += [(Proof(method, name), None) for method in ("owner", "role", "none") for name in (role, theirs)]
    claims += [(Proof("server", role), own)]
    acts = raw_acts()
    assert {fact.type for _, fact, _ in acts} >= {*proofs.ACT_TYPES, *proofs.ACTS_IF}
    assert {kind for kind, _ in KNOWN} >= {*proofs.ACT_TYPES, *proofs.ACTS_IF}
    for number, (stream, fact, payload) in enumerate(acts):
        assert proofs.is_act(stream, fact)
        for proof, signer in claims if number == 0 or not stream.startswith("run/") else claims[:1]:
            assert not logins.insert(role, logins.sealed(stream, fact, "tester", proof, signer, payload)), (fact, proof)


def test_postgres_asks_no_proof_of_any_other_event(site, logins):
    site.audited, role, numbers = False, logins.role(), count()
    record = logins.sealed("run/r", runs.EffectKept(node="n", source="fork"), "w")
    others = {kind for kind, _ in KNOWN} - proofs.ACT_TYPES - {"step.inherited"}
    with site.connect() as connection:
        connection.execute(f"SET ROLE {role}")
        query = "INSERT INTO events VALUES (now(), %s, 1, 'run/r', %s, 'w', '[]', %s, NULL, NULL, NULL, '')"
        connection.cursor().executemany(query, [(next(numbers), kind, record.data) for kind in others])
    assert site.sql("SELECT count(*) FROM events WHERE stream = 'run/r'") == [(len(others),)]


def test_a_signature_holds_only_for_its_own_event_place_and_installation(site, logins):
    site.audited, role, key = False, logins.role(), new_key("k")
    site.client.set_profile(with_keys(site.client.profile(), fay=key))
    fact = control.ApprovalDecided(node="né\\", approved=False, digest="d")
    signed = logins.sealed("run/r", fact, "fay", Proof("key", "k"), key, b'"note"')
    changed = [
        signed._replace(data=signed.data.replace("false", "true")),
        signed._replace(payload='"other"'),
        signed._replace(stream="run/s"),
        signed._replace(seq=2),
        signed._replace(at=signed.at + 1),
        signed._replace(refs='[{"relation":"decision","target":"x"},' + signed.refs[1:]),
        logins.sealed("run/r", fact, "fay", Proof("key", "k"), key, installation_id="0" * 16),
    ]
    assert [logins.insert(role, each) for each in changed] == [False] * len(changed)
    assert logins.insert(role, signed, "SET standard_conforming_strings = off; SET timezone = 'Asia/Kolkata'")


def test_a_temporary_table_cannot_stand_in_for_the_log(site, logins):
    role = logins.role()
    record = logins.sealed("run/r", raw_acts()[0][1], "fay", Proof("role", role))
    terms = json.dumps({"role": role, "identity": "fay"})
    shadow = f"""CREATE TEMP TABLE events AS SELECT 'database-roles' stream, 1 seq, '{terms}'::json data,
        NULL::json payload; SET search_path = pg_temp, "{site.schema}" """
    assert not logins.insert(role, record, shadow)


def test_only_an_admin_changes_keys_even_by_a_raw_insert(site, logins):
    role = logins.role("mal")
    for _ in range(2):  # before any profile is on record, and after
        profile = with_keys(builtin_profile("mal"), fay=new_key())
        record = logins.sealed(
            "profile", ProfileSet(profile.digest), "mal", Proof("role", role), None, profile.to_json()
        )
        assert [logins.insert(role, each) for each in (record, record._replace(seq=9))] == [False, False]
        site.client.grant("mal", "admin")


def a_grant(creator="tester", id="g", type="GRANT", stream="s", **more):
    return build_object(
        id=id,
        type=type,
        creator=creator,
        role="admin",
        work_id="g",
        carrier_id="g",
        stream=stream,
        sequence=1,
        created_at=datetime(2026, 1, 1, tzinfo=UTC),
        lifecycle="delivery",
        state="open",
        body={"identity": "mal", "role": "finance"},
        **more,
    )


@pytest.mark.parametrize("method", ["none", "role"])
def test_a_source_that_holds_anothers_act_is_quarantined_and_never_counts(site, logins, method):
    site.audited, role = False, logins.role("mal")
    site.client.grant("fay", "finance")
    fact, payload = pack(Source("mine", a_grant()))
    assert not logins.insert(role, logins.sealed(source_stream(2), fact, "tester", payload=payload))
    actor = "tester" if method == "none" else "mal"
    assert logins.insert(role, logins.sealed(source_stream(2), fact, actor, Proof(method, role), None, payload))
    assert not logins.client(role, "mal").publish("DECISION", {"decision": "approve"}, role="finance").valid
    assert site.sql("SELECT stream FROM quarantines") == [(source_stream(2),)]
    assert not site.sql("SELECT 1 FROM objects WHERE id = 'g'")


def test_only_the_owner_ingests_the_acts_of_others_and_the_rest_is_stored(site, logins):
    with pytest.raises(Unproved, match=r"'grant' was not stored.* All the others are stored"):
        logins.client(logins.role("mal"), "mal").ingest({"grant": a_grant(), "junk": b"\xff\0"})
    assert [source.id for source in site.client.sources()] == ["junk"]
    assert audit(site.engine).findings == []
    site.client.set_profile(with_keys(site.client.profile(), pat=(key := new_key())))
    with pytest.raises(Unproved, match="who has a key and has not signed it"):
        site.client.ingest({"unsigned": a_grant("pat")})
    assert site.client.ingest({"signed": a_grant("pat", signer=key)}).stored == 1


def decision_on_the_payout(site):
    [(data,)] = site.sql("SELECT data FROM events WHERE type = 'approval.requested'")
    place = {name: data[name] for name in ("node", "path", "visit") if name in data}
    return control.ApprovalDecided(**place, approved=True, digest=data["digest"])


@pytest.mark.parametrize(
    ("proof", "said"),
    [
        (None, "nothing proves that it came from 'fay'"),
        (Proof("owner", "postgres"), "'fay' has a key, and has not signed it"),
        (Proof("key", "fay"), "its signature is not one that 'fay' has made"),
    ],
)
def test_the_audit_quarantines_an_approval_that_the_owner_has_forged(site, logins, worker_role, proof, said):
    site.client.set_profile(with_keys(site.client.profile(), fay=new_key("fay")))
    assert logins.insert(None, logins.sealed("run/p", decision_on_the_payout(site), "fay", proof, new_key("fay")))
    [finding] = audit(site.engine).findings
    assert (finding.kind, finding.stream, said in finding.detail) == ("unproved", "run/p", True)
    assert site.client.run("p").info().standing == "quarantined"
    site.client.acknowledge("p", "We know who did it.")


@pytest.mark.parametrize("said", ["did not hold the role 'finance'", "without the action 'approve'"])
def test_the_audit_finds_a_raw_approval_by_someone_who_lacks_the_role(site, logins, worker_role, said):
    if "action" in said:
        site.client.grant("mal", "finance", actions=["reject"])
    site.audited, role, fact = False, logins.role("mal"), decision_on_the_payout(site)
    body = {"run": "p", **fact.step_id._asdict(), "decision": "approve", "params_digest": fact.digest}
    decision = logins.client(role, "mal").publish("DECISION", body, role="finance")
    assert logins.insert(role, logins.sealed("run/p", fact, "mal", Proof("role", role), decision=decision.id))
    [finding] = audit(site.engine).findings
    assert (finding.kind, said in finding.detail) == ("unproved", True)


@pytest.mark.parametrize("proof", [None, Proof("owner", "postgres")])
def test_a_decision_cannot_be_dated_before_the_first_profile(site, logins, worker_role, proof):
    records = site.engine.read(lambda session: log.read(session, {"profile": 0}))["profile"]
    history, fact = AuthorityHistory(records, []), decision_on_the_payout(site)
    for seconds, is_possible in {5: proof is not None, 61: False}.items():
        refs = (Reference("proved_by", "owner/postgres"),) if proof else ()
        event = Event(fact, records[0].at - seconds * 10**6, "fay", None, refs)
        assert any(history.faults([seal("run/old", Head(), event, b"")], [event])) != is_possible


def test_a_role_that_is_limited_to_actions_decides_only_what_it_lists(site, logins, worker_role):
    site.client.grant("ivy", "finance", actions=["archive"])
    site.client.grant("ned", "finance", actions=[])
    site.client.grant("rex", "finance", actions=["reject"])
    profile = site.client.profile().document
    profile["extensions"]["assignments"] += [
        {"identity": "ari", "role": "finance", "actions": ["archive"]},
        {"identity": "una", "role": "finance"},
    ]
    site.client.set_profile(Profile(profile))
    for identity in ("ivy", "ned", "rex", "ari"):
        with pytest.raises(Refused, match=f"{identity} holds the role finance without the action approve"):
            logins.client(logins.role(identity), identity).run("p").approve("approval")
    assert paid == []
    logins.client(logins.role("una"), "una").run("p").approve("approval")
    assert site.client.run("p").result(PATIENCE) == "una"


def test_an_approval_cannot_succeed_without_a_decision(site, logins, worker_role):
    site.audited, place = False, decision_on_the_payout(site).step_id._asdict()
    said = b'{"params": 5, "by": "fay", "note": null}'
    assert logins.insert(worker_role, logins.sealed("run/p", runs.StepSucceeded(**place), "w", payload=said))
    [finding] = audit(site.engine).findings
    assert (finding.kind, "only once a person has given it" in finding.detail) == ("broken", True)
    assert (site.client.run("p").info().standing, paid) == ("quarantined", [])


def test_what_was_signed_stands_after_its_key_is_replaced_and_its_run_erased(site, logins, worker_role):
    site.client.set_profile(with_keys(site.client.profile(), fay=(old := new_key("old"))))
    run = logins.client(worker_role, "eve").start(payout, {"cents": 7}, subject="ada")
    until(lambda: run.id in {item.run_id for item in site.client.inbox()})
    logins.client(worker_role, "fay", old).run(run.id).approve("approval", note="Ada is owed it")
    assert run.result(PATIENCE) == "fay"
    site.client.set_profile(with_keys(site.client.profile(), fay=new_key("new")))
    with pytest.raises(Unproved):
        logins.client(worker_role, "fay", old).run("p").approve("approval")
    site.client.erase("ada")
    records = site.engine.read(lambda session: log.read(session, {f"run/{run.id}": 0}))[f"run/{run.id}"]
    decided = next(record for record in records if record.type == "approval.decided")
    assert decided.payload is None
    assert proofs.is_signed_by(public_bytes(old), decided, records[decided.seq - 2].hash)


def test_db_role_says_and_records_whom_a_role_proves(site, logins, tmp_path):
    role = logins.role()
    assert site.cli("keygen", "serve.key").returncode == 0
    assert "as 'fay', and as nobody else" in site.cli("db-role", role, "--for", "fay").stdout
    assert "vouch for anyone" in site.cli("db-role", role, "--vouch", "serve.key.pub").stdout
    assert site.cli("db-role", role, "--for", "fay", "--read-only").returncode == 2
    done = site.cli("db-role", role, "--for", "tester", env=site.environment(logins.url(role)))
    assert (done.returncode, "owner" in done.stderr) == (1, True)
    assert "proves nobody" in site.cli("db-role", role).stdout
    recorded = site.sql("SELECT data FROM events WHERE stream = 'database-roles' ORDER BY seq")
    assert [sorted(data) for (data,) in recorded] == [["role"], ["identity", "role"], ["public_key", "role"], ["role"]]


def test_a_key_from_keygen_is_added_used_and_removed_on_the_command_line(site, logins, worker_role):
    def as_fay(*arguments, **more):
        return site.cli(*arguments, "--identity", "fay", env=site.environment(logins.url(worker_role)) | more)

    assert site.cli("keygen", "fay.key").returncode == 0
    assert "Nothing was done" in as_fay("profile", "add-key", "fay", "fay.key.pub").stderr
    added = [json.loads(site.cli("profile", "add-key", "fay", "fay.key.pub", "--json").stdout) for _ in range(2)]
    assert added[0] == added[1]
    assert "belongs to 'fay'" in site.cli("profile", "add-key", "mal", "fay.key.pub").stderr
    assert "LEDGERWORK_SIGNING_KEY" in as_fay("approve", "p", "approval").stderr
    assert as_fay("approve", "p", "approval", LEDGERWORK_SIGNING_KEY="fay.key").returncode == 0
    assert site.client.run("p").result(PATIENCE) == "fay"
    assert f"proof=key/{added[0]['key_id']}" in site.cli("history", "p").stdout
    assert site.sql("SELECT authenticated FROM objects WHERE creator = 'fay'") == [(True,)]
    assert [site.cli("profile", "remove-key", added[0]["key_id"]).returncode for _ in range(2)] == [0, 2]


@pytest.mark.parametrize("way", ["id", "place"])
def test_nobody_else_can_void_an_act_by_storing_its_twin(site, logins, way):
    site.audited, role = False, logins.role("mal")
    grant = site.client.grant("fay", "finance")
    place = {"id": grant.id} if way == "id" else {"stream": f"tester@{grant.id}"}
    twins = [a_grant("mal", type=kind, **place) for kind in ("TASK", "GRANT")]
    for twin in twins:
        with pytest.raises(Unproved, match="which is an act of 'tester'"):
            logins.client(role, "mal").ingest({"twin": twin})
    for number, (twin, method) in enumerate(zip(twins, ("none", "role"), strict=True), 2):
        fact, payload = pack(Source("twin", twin))
        assert logins.insert(
            role, logins.sealed(source_stream(number), fact, "mal", Proof(method, role), None, payload)
        )
    site.client.works()
    assert site.sql("SELECT id, standing FROM objects") == [(grant.id, "valid")]
    assert site.sql("SELECT count(*) FROM quarantines") == [(2,)]


def test_a_revoked_admin_loses_the_profile_and_tokens_and_their_grants_stand(site, logins):
    old, new, deputy = (logins.client(logins.role(name), name) for name in ("tester", "new", "deputy"))
    grants = [old.grant("fay", "finance").id, old.grant("deputy", "admin").id]
    document = old.profile().document
    document["extensions"]["assignments"].append({"identity": "new", "role": "admin", "actions": ["*"]})
    old.set_profile(Profile(document))
    with pytest.raises(Unproved):
        deputy.revoke("tester", "admin")
    assert new.revoke("tester", "admin").valid
    with pytest.raises(Unproved):
        tokens.create(old._engine, "tester", "admin")
    role = logins.role("tester")
    assert not logins.insert(
        role, logins.sealed("token/t", TokenCreated("x", "admin", "d"), "tester", Proof("role", role))
    )
    assert site.sql("SELECT DISTINCT standing FROM objects WHERE id = ANY(%s)", grants) == [("valid",)]


def test_a_role_that_cannot_erase_is_told_who_can(logins):
    with pytest.raises(Refused, match="owner's URL"):
        logins.client(logins.role(), "app").erase("ada")


def test_only_the_owner_can_take_an_intact_revocation_away(site, logins):
    site.audited, role, revocation = False, logins.role("mal"), source_stream(2)
    site.client.grant("mal", "finance")
    site.client.revoke("mal", "finance")
    mal = logins.client(role, "mal")
    fact, payload = pack(Source("more", b"junk"))
    assert not logins.insert(role, logins.sealed(revocation, fact, "mal", Proof("none", role), None, payload))
    quarantines = [catalog.StreamQuarantined("Ignore it.", advisory) for advisory in (False, True)]
    inserted = [logins.insert(role, logins.sealed(f"quarantine/{revocation}", each, "audit")) for each in quarantines]
    assert inserted == [False, True]
    mal.acknowledge(revocation, "A test.")
    rebuild(mal._engine)
    assert not mal.publish("DECISION", {"decision": "approve"}, role="finance").valid
    assert audit(site.engine).findings == []
    assert revocation in {line["stream"] for line in write(site).read()}


def request_again(site, logins, role, **changes):
    """Insert the payout's events up to its request as those of a run `x`, with the request's data changed."""
    previous = b""
    for record in site.engine.read(lambda session: log.read(session, {"run/p": 0}))["run/p"]:
        if is_last := record.type == "approval.requested":
            record = record._replace(data=json.dumps(json.loads(record.data) | changes))
        record = record._replace(stream="run/x")
        assert logins.insert(role, record._replace(hash=(previous := chain.hash_of(record, previous))))
        if is_last:
            return


def test_a_request_that_shows_one_thing_and_has_the_digest_of_another_cannot_be_approved(site, logins, worker_role):
    site.audited = False
    request_again(site, logins, worker_role, digest=params_digest(b"999"))
    with pytest.raises(Refused, match="tampered with"):
        logins.client(None, "fay").run("x").approve("approval")


def test_a_request_for_a_lesser_role_than_the_workflows_is_quarantined(site, logins, worker_role):
    site.audited = False
    request_again(site, logins, worker_role, needs_role="intern")
    [finding] = audit(site.engine).findings
    assert (finding.kind, finding.stream, "asks for the role" in finding.detail) == ("broken", "run/x", True)


def test_the_owner_may_store_an_acts_twin_whether_or_not_anyone_has_a_key(site):
    site.client.set_profile(with_keys(site.client.profile(), pat=new_key()))
    grant = site.client.grant("fay", "finance")
    assert site.client.ingest({"twin": a_grant("mal", type="TASK", id=grant.id)}).stored == 1
    assert site.sql("SELECT DISTINCT standing FROM objects WHERE id = %s", grant.id) == [("quarantined",)]
