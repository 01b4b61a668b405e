"""Runs that are bound to work: nothing starts without its admission, and they give an account of themselves."""

import threading

import pytest

from ledgerwork import Context, Fail, IdConflict, RunCancelled, RunFailed
from ledgerwork.core.events import runs as ev
from ledgerwork.core.events.model import Event
from ledgerwork.core.runs import laws
from ledgerwork.engine.governance.storage import LOCK
from ledgerwork.engine.operations.audit import audit
from ledgerwork.engine.operations.rebuild import rebuild
from ledgerwork.projections.write import governance_rows
from ledgerwork.store import log
from support.governance import Log
from support.waiting import PATIENCE, until


class Agent:
    """A workflow of two steps. The first can be held, and fails while `broken`."""

    def __init__(self, app):
        self.calls, self.go, self.broken = [], threading.Event(), False
        self.go.set()

        @app.step
        def write(given):
            self.calls.append(given)
            assert self.go.wait(PATIENCE)
            if self.broken:
                raise Fail("secret failure")
            return "secret draft"

        @app.step
        def polish(ctx: Context, draft):
            return "secret result"

        self.flow = app.workflow(lambda flow: flow.step(polish, draft=flow.step(write, given=flow.input)), name="do")


@pytest.fixture
def agent(app):
    return Agent(app)


def waits(run, words):
    return until(lambda: words in (run.info().reason or "") and run.info(), f"{run.id} to wait for {words!r}")


def told(client, work):
    story = client.work(work).show()
    return [(each.type, story.bodies[each.digest]) for each in story.objects[1:]]


def wake(site, times):
    """Have a worker look at every gate again."""
    for _ in range(times):
        site.sql("UPDATE queue SET due_at = now() - interval '1 hour' WHERE kind = 'kept'")
        until(lambda: not site.sql("SELECT 1 FROM queue WHERE due_at < now() - interval '30 minutes'"))


def test_a_run_starts_and_reports_its_work_and_never_accepts_it(site, client, app, agent, eve):
    site.worker(app)
    client.work("t").create("Write")
    run = eve.start("do", "secret input", work="t")
    assert run.result(PATIENCE) == "secret result"
    story = client.work("t").show()
    assert (story.state, story.acceptance, [each.id for each in story.runs]) == ("review", "not_required", [run.id])
    assert [(each.type, each.creator, each.standing) for each in story.objects[1:]] == [
        (type, "eve", "valid") for type in ("TRANSITION", "REPORT", "TRANSITION")
    ]
    assert not any(b"secret" in data for _, data in client.sources())
    opened, ended = (event for event in run.history() if event.type in ("run.opened", "run.succeeded"))
    passed = {"task_digest": story.objects[0].digest, "profile_digest": client.profile().digest, "evidence": ["t"]}
    assert opened.data == passed
    one_commit = "SELECT count(DISTINCT xmin::text) FROM events WHERE type = 'run.succeeded' OR data::text LIKE %s"
    assert site.sql(one_commit, "%t-report-%") == [(1,)] and ended.at == story.objects[2].at
    with pytest.raises(IdConflict, match="the work item 't'"):
        eve.start("do", "secret input", run.id)


def test_fault_8_nothing_starts_while_a_prerequisite_or_an_approval_is_missing(site, client, app, agent, eve, person):
    site.worker(app, poll="50ms")
    run = eve.start("do", work="t")
    waits(run, "there is no work item t")
    client.work("first").create()
    person("pat").work("t").create(depends_on=["first"], risk="high")
    assert waits(run, "it needs approval by admin").status == "waiting"
    wake(site, 3)
    client.work("t").approve()
    eve.work("first").start()
    eve.work("first").report()
    waits(run, "t depends on first, which is review and not accepted")
    before = len(run.history())
    wake(site, 3)
    assert (agent.calls, run.attempts(), len(run.history())) == ([], [], before)
    person("rae", "reviewer").work("first").accept()
    assert run.result(PATIENCE) == "secret result"


def test_declining_a_risky_task_opens_no_gate(site, client, app, agent, eve):
    site.worker(app, poll="50ms")
    client.work("t").create(risk="high")
    run = eve.start("do", work="t")
    waits(run, "needs approval")
    client.work("t").move("cancel")
    waits(run, "cancelled")
    assert (agent.calls, run.attempts()) == ([], [])


def test_a_fork_is_no_way_round_the_gate(site, client, app, agent, eve):
    site.worker(app, poll="50ms")
    client.work("t").create(risk="high")
    run = eve.start("do", work="t")
    waits(run, "needs approval")
    run.cancel()
    with pytest.raises(RunCancelled):
        run.result(PATIENCE)
    waits(run.fork("write"), "needs approval")
    assert (agent.calls, told(client, "t")) == ([], [])


def test_no_further_step_starts_while_the_work_is_in_doubt(site, client, app, agent, eve):
    site.worker(app, poll="50ms")
    client.work("t").create()
    (genuine,) = site.sql("SELECT digest FROM objects WHERE id = 't'")[0]
    agent.go.clear()
    run = eve.start("do", work="t")
    until(lambda: agent.calls)
    client.ingest({"twin": Log().task("t")})
    agent.go.set()
    waits(run, "No further step starts: t is quarantined")
    assert [attempt.node for attempt in run.attempts()] == ["write"]
    client.work("t").resolve(genuine)
    assert run.result(PATIENCE) == "secret result"


def test_finished_work_opens_no_gate(site, client, app, agent, eve):
    site.worker(app)
    client.work("t").create()
    client.work("t").move("cancel")
    assert waits(eve.start("do", work="t"), "The work t is cancelled").status == "cancelled"


@pytest.mark.parametrize("roles", [(), ("reviewer",), ("planner",)])
def test_a_run_waits_until_its_identity_may_start_and_submit_the_work(site, client, app, agent, person, roles):
    site.worker(app, poll="50ms")
    client.work("t").create()
    run = person("sam", *roles).start("do", work="t")
    assert waits(run, "`ledgerwork grant sam executor`").status == "waiting"
    wake(site, 2)
    assert (agent.calls, told(client, "t")) == ([], [])
    client.grant("sam", "executor")
    assert run.result(PATIENCE) == "secret result"
    assert client.work("t").show().state == "review"


def test_a_revoked_role_or_one_without_the_action_opens_no_gate(site, client, app, agent, eve, person):
    site.worker(app, poll="50ms")
    client.work("t").create()
    client.revoke("eve", "executor")
    client.grant("sam", "executor", ["start"])
    waits(eve.start("do", work="t"), "eve holds no role that may start t")
    waits(person("sam").start("do", work="t"), "sam holds no role that may submit t")
    assert agent.calls == []


def test_a_run_on_work_under_review_needs_a_role_and_any_will_do(site, client, app, agent, eve, person):
    site.worker(app, poll="50ms")
    client.work("t").create()
    eve.work("t").start()
    eve.work("t").report()
    run = person("sam").start("do", work="t")
    waits(run, "sam holds no role")
    client.grant("sam", "reviewer")
    assert run.result(PATIENCE) == "secret result"


def test_a_dispatched_run_waits_for_its_role_and_takes_no_seat(site, client, app, agent):
    app.dispatch("writer", agent.flow, identity="bot")
    site.worker(app, poll="50ms")
    client.work("t").create(to="writer")
    waits(client.run(client.runs()[0].id), "bot holds no role")
    assert site.sql("SELECT 1 FROM events WHERE type = 'seat.taken'") == []
    client.grant("bot", "executor")
    until(lambda: client.works("review"))


def test_a_gate_never_opens_on_stale_tables(site, client, app, agent, eve):
    client.work("t").create()
    for row_type in governance_rows.ALL:
        site.sql(f"CREATE TABLE old_{row_type.table} AS TABLE {row_type.table}")
    client.ingest({"twin": Log().task("t")})
    for row_type in governance_rows.ALL:
        site.sql(f"TRUNCATE {row_type.table}; INSERT INTO {row_type.table} TABLE old_{row_type.table}")
    site.worker(app, poll="50ms")
    run = eve.start("do", work="t")
    waits(run, "The governance tables are behind the log")
    rebuild(site.engine)
    waits(run, "t is quarantined")
    assert agent.calls == []


def test_only_runs_with_work_meet_the_governance_lock(site, client, app, agent, eve):
    site.worker(app, poll="50ms")
    client.work("t").create()
    with site.connect(autocommit=False) as holder:
        holder.execute("SELECT pg_advisory_xact_lock(%s)", [log.lock_number(site.schema, LOCK)])
        bound = eve.start("do", "bound", work="t")
        assert eve.start("do", "free").result(PATIENCE) == "secret result"
        assert agent.calls == ["free"]
    assert bound.result(PATIENCE) == "secret result"


def test_a_failure_and_its_recovery_are_published(site, client, app, agent, eve):
    site.worker(app)
    client.work("t").create()
    agent.broken = True
    run = eve.start("do", work="t")
    with pytest.raises(RunFailed):
        run.result(PATIENCE)
    assert client.work("t").show().state == "active"
    agent.broken = False
    run.retry()
    run.result(PATIENCE)
    accounts = [(type, body and (body.get("status") or body.get("action"))) for type, body in told(client, "t")]
    assert accounts[1:4] == [("FAILURE", "failed"), ("RECOVERY", "retry"), ("REPORT", "succeeded")]
    assert not any(b"secret" in data for _, data in client.sources())


def test_a_takeover_is_published_as_a_recovery(site, client, app, agent, eve):
    site.worker(app, lease="1h")
    client.work("t").create()
    agent.go.clear()
    run = eve.start("do", work="t")
    until(lambda: agent.calls)
    site.worker(app, poll="50ms")
    until(lambda: site.sql("UPDATE queue SET due_at = now() WHERE attempt = 3") or len(agent.calls) > 1)
    agent.go.set()
    run.result(PATIENCE)
    (recovery,) = (body for type, body in told(client, "t") if type == "RECOVERY")
    assert (recovery["failure_type"], recovery["action"], recovery["node"]) == ("crash", "resume", "write")


def test_a_child_run_shares_its_parents_work_and_gives_no_account_of_its_own(site, client, app, agent, eve):
    app.workflow(lambda flow: flow.call(agent.flow), name="parent")
    site.worker(app)
    client.work("t").create()
    assert eve.start("parent", id="p", work="t").result(PATIENCE) == "secret result"
    assert [(type, body["run"]) for type, body in told(client, "t") if body] == [("TRANSITION", "p"), ("REPORT", "p")]


def test_no_gate_opens_under_a_profile_that_was_tampered_with(site, client, app, agent, eve):
    client.work("t").create()
    site.forge("UPDATE events SET actor = 'mallory' WHERE stream = 'profile'")
    site.worker(app)
    waits(eve.start("do", work="t"), "The profile cannot be believed")
    assert [(finding.kind, finding.stream) for finding in audit(site.engine).findings] == [("broken", "profile")]


def test_a_task_is_dispatched_once_for_each_round(site, client, app, agent, eve, person):
    app.dispatch("writer", agent.flow, identity="eve")
    client.work("t").create("Write", to="writer")
    client.work("other").create("Paint", to="painter")
    for _ in range(2):
        site.worker(app, listen=False, poll="50ms")
    until(lambda: client.works("review"))
    person("rae", "reviewer").work("t").reject("Too short")
    until(lambda: client.works("review"))
    task = {"title": "Write", "recipient": "writer"}
    assert agent.calls == [
        {"work": "t", "round": 1, "task": task, "reviews": []},
        {"work": "t", "round": 2, "task": task, "reviews": [{"decision": "reject", "note": "Too short"}]},
    ]
    site.sql(f"TRUNCATE {', '.join(row_type.table for row_type in governance_rows.ALL)}")
    rebuild(site.engine)
    client.stop_dispatch("writer")
    site.worker(app)
    client.work("late").create(to="writer")
    assert [(run.work_id, run.status) for run in client.runs()] == [("t", "succeeded")] * 2


def test_another_version_of_a_task_gets_a_run_and_the_old_one_never_starts(site, client, app, agent, eve):
    app.dispatch("writer", agent.flow, identity="eve")
    site.stop(site.worker(app))
    client.work("t").create("Old", to="writer")
    client.ingest({"twin": Log().task("t", body={"title": "New", "recipient": "writer"})})
    client.work("t").resolve(site.sql("SELECT digest FROM objects WHERE creator = 'pat'")[0][0])
    site.worker(app, poll="50ms")
    until(lambda: [run.status for run in client.runs()] == ["succeeded", "cancelled"])
    assert [call["task"]["title"] for call in agent.calls] == ["New"]


def test_a_run_for_a_version_of_the_task_that_was_not_kept_does_not_submit_the_work(site, client, app, agent, eve):
    app.dispatch("writer", agent.flow, identity="eve")
    agent.go.clear()
    site.worker(app, poll="50ms")
    client.work("t").create("Old", to="writer")
    until(lambda: agent.calls)
    client.ingest({"twin": Log().task("t", body={"title": "New", "recipient": "writer"})})
    client.work("t").resolve(site.sql("SELECT digest FROM objects WHERE creator = 'pat'")[0][0])
    agent.go.set()
    until(lambda: client.works("review"))
    assert [call["task"]["title"] for call in agent.calls] == ["Old", "New"]
    assert [body["run"] for type, body in told(client, "t") if type == "REPORT"][-1] == client.runs()[0].id


@pytest.mark.parametrize("limit", [1, 2])
def test_fault_7_a_busy_agent_gets_no_further_run_and_the_reason_is_on_record(site, client, app, agent, eve, limit):
    app.dispatch("writer", agent.flow, identity="eve", limit=limit)
    agent.go.clear()
    for _ in range(2):
        site.worker(app, poll="50ms")
    for id in "abc":
        client.work(id).create(to="writer")
    until(lambda: len(agent.calls) == limit and len(client.runs(status="waiting")) == 3 - limit)
    wake(site, 2)
    waiting = client.run(client.runs(status="waiting")[0].id)
    assert [event.data["reason"] for event in waiting.history() if event.type == "step.waiting"] == [
        f"It waits at its gate: eve is busy, and may have {limit} open at a time."
    ]
    assert len(agent.calls) == limit
    agent.go.set()
    until(lambda: len(client.works("review")) == 3)
    assert [call["task"] for call in agent.calls] == [{"recipient": "writer"}] * 3


def test_work_events_reach_each_subscriber_once_and_in_order(site, client, app, eve, person):
    heard, accepted, of_runs = [], [], []
    app.subscriber("work.*", name="all")(lambda topic, work: heard.append((topic, work["work_id"], work["state"])))
    app.subscriber("work.accepted", name="billing")(lambda work: accepted.append(work))
    app.subscriber("run.*", name="runs")(lambda run: of_runs.append(run))
    for _ in range(2):
        site.worker(app)
    client.work("t").create()
    eve.work("t").start()
    eve.work("t").report()
    person("rae", "reviewer").work("t").accept()
    person("rob", "reviewer").work("t").review("reject")
    until(lambda: site.sql("SELECT count(*) FROM deliveries WHERE state = 'delivered'") == [(7,)])
    assert [(topic, state) for topic, _, state in heard] == [
        ("work.created", "open"),
        *(("work.moved", state) for state in ("active", "review", "done")),
        ("work.accepted", "done"),
        ("work.disputed", "done"),
    ]
    assert [(work["work_id"], work["acceptance"]) for work in accepted] == [("t", "accepted")]
    rebuild(site.engine)
    assert (of_runs, client.runs(), site.sql("SELECT count(*) FROM queue")) == ([], [], [(0,)])


def test_one_acceptance_is_announced_once_however_often_it_is_put_in_doubt(site, client, app, eve, person):
    heard = []
    app.subscriber("work.*", name="all")(lambda topic, work: heard.append(topic))
    site.worker(app)
    client.work("t").create()
    eve.work("t").start()
    eve.work("t").report()
    yes = person("rae", "reviewer").work("t").accept()
    person("rob", "reviewer").work("t").review("reject")
    client.work("t").resolve(yes.id)
    client.work("t").move("archive")
    client.work("part").create(parent="t")
    client.work("part").move("cancel")
    until(lambda: not site.sql("SELECT 1 FROM deliveries WHERE state <> 'delivered'"))
    assert (heard.count("work.accepted"), heard.count("work.valid")) == (1, 2)


def test_work_that_is_reopened_and_accepted_anew_is_announced_again(site, client, app, eve, person):
    accepted = []
    app.subscriber("work.accepted", name="billing")(lambda work: accepted.append(work["reopened"]))
    site.worker(app)
    client.work("t").create(lifecycle="fcop")
    rae = person("rae", "reviewer").work("t")
    for action in ("create_task", "claim_task"):
        eve.work("t").move(action)
    for _ in range(2):
        assert eve.work("t").report().valid and rae.accept().valid and rae.move("reopen_task").valid
    until(lambda: accepted == [0, 1])


def test_the_laws_catch_a_start_without_an_admission(agent):
    graph = agent.flow.graph
    started = ev.RunStarted("do", graph.digest, work="t")
    attempt = ev.AttemptStarted(
        node="write", kind="run", number=1, step="write", step_version="1", lease_ms=1, cause="start"
    )
    for second, breach in ((attempt, "its run is not open"), (ev.RunOpened(), "which task, profile and evidence")):
        (found,) = laws.violations(graph, [Event(fact, 0, "w") for fact in (started, second)])
        assert "law 5" in found and breach in found


def test_the_audit_catches_a_gate_that_opened_on_nothing(site, client, app, agent, monkeypatch):
    from ledgerwork.core.runs.commands import Gate
    from ledgerwork.engine.governance import gates

    client.work("t").create(risk="high")
    made_up = Gate(task_digest="sha256:0", profile_digest=client.profile().digest, evidence=("t",))
    monkeypatch.setattr(gates, "look", lambda tx, state: made_up)
    site.worker(app)
    site.audited = False
    client.start("do", id="r", work="t").result(PATIENCE)
    assert [(finding.kind, finding.stream) for finding in audit(site.engine).findings] == [("law", "run/r")]


def test_a_run_that_dispatched_work_starts_takes_no_seat_and_stops_when_the_work_is_disputed(
    site, client, app, agent, eve, person
):
    later = app.workflow(lambda flow: flow.call(agent.flow).after(flow.wait_for("go")), name="later")

    @app.durable
    async def starter(ctx, **task):
        await ctx.start(later)

    app.dispatch("writer", starter, identity="eve")
    site.worker(app)
    client.work("t").create("Write", to="writer")
    until(lambda: client.works("review"))
    person("rae", "reviewer").work("t").review("approve")
    person("ray", "reviewer").work("t").review("reject")
    client.run(client.runs(workflow="later")[0].id).signal("go")
    waits(client.run(client.runs(workflow="do")[0].id), "No further step starts")
    assert agent.calls == []
    assert site.sql("SELECT count(*) FROM events WHERE type = 'seat.taken'") == [(1,)]
