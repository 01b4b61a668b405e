"""Each construct, from the file to the result, on Postgres."""

import threading
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest

from ledgerwork import NOT_DONE, Fail, InvalidInput
from support.bloge import EVERYTHING
from support.fleet import failure, statuses
from support.waiting import PATIENCE, until


@pytest.fixture
def calls(app):
    """The app gets `Echo`, which returns its inputs, and `Break`, which raises. This lists their calls."""
    calls = []

    @app.step(name="Echo")
    def echo(ctx, **inputs):
        calls.append((ctx.node, inputs))
        if inputs.get("fail"):
            raise Fail("told to")
        return inputs

    @app.step(name="Break")
    def always_fails(ctx, **inputs):
        calls.append((ctx.node, inputs))
        raise RuntimeError("broken")

    return calls


@pytest.fixture
def start(site, app, load, calls):
    def start(members, input=None, **options):
        load(members, **options)
        site.worker(app)
        return site.client.start("g", input or {})

    return start


def test_the_result_holds_the_nodes_that_nothing_follows(start, client):
    members = """
        input { n: Int, note: String? }
        transform sum { total = a.output.xs[-1] + b.n  note = ctx.note }
        node b : Echo { input { n = a.xs[0] * 10 } }
        node a : Echo { input { xs = [ctx.n, 5] } }
        node aside : Echo { depends_on = [a] }"""
    assert start(members, {"n": 2}).result(PATIENCE) == {"sum": {"total": 25, "note": None}, "aside": {}}
    with pytest.raises(InvalidInput, match=r"input\.n"):
        client.start("g", {"n": "two"})


def test_attempts_counts_the_executions_after_the_first_and_each_has_its_timeout(start, app, calls):
    released = threading.Event()
    app.step(name="Hang")(lambda: released.wait(PATIENCE))
    run = start("""
        node a : Break { retry = { attempts: 2, backoff: 1ms }  fallback = { by: "hand" } }
        node slow : Hang { timeout = 20ms  retry = { attempts: 1 }  fallback = "late" }""")
    assert run.result(PATIENCE) == {"a": {"by": "hand"}, "slow": "late"}
    released.set()
    assert len(calls) == 3
    assert {step.node: (step.attempts, step.degraded) for step in run.steps()} == {"a": (3, True), "slow": (2, True)}


def test_a_failure_undoes_completed_nodes_in_reverse_even_those_that_fell_back(start, calls):
    run = start("""
        saga { max_compensation_retries = 1 }
        node a : Echo { input { id = 1 }  compensate : Echo { input { undo = a.output.id } } }
        node b : Echo { depends_on = [a]  compensate : Break { input { undo = "b" } } }
        node c : Echo {
          depends_on = [b]  input { fail = true }  fallback = { id: 3 }
          compensate : Echo { input { undo = c.id } }
        }
        node d : Echo { depends_on = [c]  input { fail = true }  compensate : Echo { input { undo = "d" } } }""")
    assert failure(run).node == "d"
    assert [inputs["undo"] for _, inputs in calls if "undo" in inputs] == [3, "b", "b", 1]
    assert run.status().standing == "partial"


def test_a_step_keeps_its_reconciler_and_compensator(start, app):
    seen = []

    @app.step(effect="once", version=3)
    def pay(cents: int):
        seen.append("pay")
        if len(seen) == 1:
            raise ConnectionError
        return {"paid": cents}

    pay.reconcile(settle=0)(lambda: seen.append("ask") or NOT_DONE)
    pay.compensate(lambda receipt: seen.append(receipt))
    failure(start("node p : pay { input { cents = 5 } retry = { attempts: 1 } } node x : Break { depends_on = [p] }"))
    assert seen == ["pay", "ask", "pay", {"paid": 5}]


def test_a_branch_skips_the_other_arms_and_a_join_runs_if_any_arm_did(start, client):
    members = """
        node check : Echo { input { kind = ctx.kind } }
        branch on check.output.kind { "a" -> left  "b" -> right  "c" -> right }
        node left : Echo { depends_on = [check]  input { v = "L" } }
        node right : Echo { input { v = "R" } }
        node later : Echo { depends_on = [left] }
        node join : Echo { input { left = left.output.v  either = left.v ?? right.v } }"""
    run = start(members, {"kind": "c"})
    assert run.result(PATIENCE) == {"later": None, "join": {"left": None, "either": "R"}}
    assert [statuses(run)[node] for node in ("left", "later", "right")] == ["skipped", "skipped", "succeeded"]
    assert client.start("g", {"kind": "z"}).result(PATIENCE) == {"later": None, "join": None}


def test_an_inclusive_branch_takes_every_match(start):
    members = """
        branch mode = inclusive on true { ctx.n > 1 -> a, ctx.n > 2 -> b, ctx.n > 3 -> c, otherwise -> d }
        node a : Echo {} node b : Echo {} node c : Echo {} node d : Echo {}"""
    assert start(members, {"n": 3}).result(PATIENCE) == {"a": {}, "b": {}, "c": None, "d": None}


def test_bodies_nest_read_outer_nodes_and_have_names_of_their_own(start, calls):
    members = """
        node one : Echo { input { base = 100 } }
        foreach rows : (row, r) in ctx.rows sequential {
          foreach cells : cell in row { batch_size = ctx.width  max_concurrency = 9
            node one : Echo { input { v = cell + r } }
          }
          transform sum { v = one.base + cells.output[-1].one.v }
        }"""
    run = start(members, {"rows": [[1, 2], [10]], "width": 1})
    assert run.result(PATIENCE)["rows"] == [
        {"cells": [{"one": {"v": 1}}, {"one": {"v": 2}}], "sum": {"v": 102}},
        {"cells": [{"one": {"v": 11}}], "sum": {"v": 111}},
    ]
    assert calls[1:] == [("cells.one", {"v": v}) for v in (1, 2, 11)]


def test_a_failed_item_keeps_its_place_only_if_the_foreach_continues(start, client):
    members = """
        foreach lax : x in ctx.lax { on_item_failure = continue  node a : Echo { input { fail = x } } }
        foreach strict : x in ctx.strict { depends_on = [lax]  node b : Echo { input { fail = x } } }
        transform t { slots = lax.output  failed = lax.count(slot -> slot.error != null) }"""
    result = start(members, {"lax": [False, True], "strict": []}).result(PATIENCE)["t"]
    good, bad = result["slots"]
    assert (good, bad["ok"], bad["error"]["reason"], result["failed"]) == ({"a": {"fail": False}}, False, "told to", 1)
    assert "told to" in str(failure(client.start("g", {"lax": [], "strict": [True]})))


def test_a_loop_carries_values_and_fails_when_it_uses_up_its_rounds(start, client):
    members = """
        loop l {
          max_iterations = 3  delay = 1ms
          node n : Echo { input { sum = (carry.sum ?? 0) + 10  round = loopIteration  before = prev.n.output.sum } }
          carry { sum: n.output.sum }
          until n.sum >= ctx.goal
        }
        transform t { last = l.output.n }"""
    assert start(members, {"goal": 30}).result(PATIENCE) == {"t": {"last": {"sum": 30, "round": 2, "before": 20}}}
    assert failure(client.start("g", {"goal": 31})).error["reason"] == "exhausted"


def test_a_table_with_no_match_fails_its_node_with_that_reason(start):
    failed = failure(start("decision_table t(n = ctx.n) hit = first -> Int { rule (n: n > 0) -> 1 }", {"n": 0}))
    assert (failed.node, failed.error["reason"]) == ("t", "no_match")


def test_timers_give_when_they_fired_or_what_the_file_says(start):
    run = start("""
        node a : Echo {}
        wait bare = 10ms after a
        wait past = deadline("2001-01-01T00:00:00Z") after a { on_fire { was = "due" } }
        await quiet { event "never"  timeout = 10ms  on_timeout { heard = false } }""")
    result = run.result(PATIENCE)
    assert run.info().created_at < datetime.fromisoformat(result["bare"].pop("firedAt")) <= run.info().finished_at
    assert result == {"bare": {"triggeredBy": "timer"}, "past": {"was": "due"}, "quiet": {"heard": False}}


def test_a_cron_wait_sleeps_until_its_line_fires_or_its_signal_comes(start):
    run = start('node a : Echo {} wait w = cron("0 0 29 2 *") after a { signal_key = "go" }')
    until(lambda: run.status() == "waiting", "the wait to begin")
    wake = run.info().wake_at.astimezone(UTC)
    assert wake - datetime(wake.year, 2, 29, tzinfo=UTC) < timedelta(seconds=1) and (wake.month, wake.day) == (2, 29)
    run.signal("go", {"early": True})
    assert run.result(PATIENCE) == {"w": {"early": True}}


def test_a_wait_takes_only_the_signal_with_its_correlation_value(start):
    members = """
        await paid { event "paid" where order = ctx.id  event "waived" }
        node a : Echo {}
        wait keyed = 1d after a { signal_key = "order-${ctx.id}" }"""
    run = start(members, {"id": 7})
    for order in (6, 7):
        run.signal("paid", {"order": order})
        run.signal("keyed", {"signal_key": f"order-{order}"})
    assert run.result(PATIENCE) == {"paid": {"order": 7}, "keyed": {"signal_key": "order-7"}}


def test_subgraphs_are_imported_loaded_or_written_in_python(start, app, load, tmp_path, calls):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/inner.bloge").write_text("graph inner { transform last { v = ctx.v * 2 } }")
    (tmp_path / "parts/outer.bloge").write_text(
        'import "inner" as Inner graph outer { node last : Inner { input { v = ctx.v + 1 } } }'
    )
    load("node last : Echo { input { seen = ctx } }", name="loaded")
    negate = app.step(name="negate")(lambda v: -v)
    app.workflow(name="python")(lambda flow: flow.step(negate, v=flow.input["v"]))
    members = """
        node a : Outer { input { v = ctx.v } }
        node b : subgraph("loaded") { input { got = a.output.last.last.v } timeout = 1h }
        node c : subgraph("python") { input { v = ctx.v } }"""
    run = start(members, {"v": 4}, head='import "./parts/outer" as Outer')
    assert run.result(PATIENCE) == {"b": {"last": {"seen": {"got": 10}}}, "c": -4}


def test_a_subgraph_can_be_retried_timed_out_and_compensated(start, app, load, calls):
    tries = count(1)
    app.step(name="Flaky")(lambda: 1 / (next(tries) // 2))
    load("node f : Flaky {}", name="flaky")
    load('await never { event "never" }', name="stuck")
    load('node h : Echo { compensate : Echo { input { undo = "inner" } } }', name="holding")
    run = start("""
        node h : subgraph("holding") {}
        node a : subgraph("flaky") {
          depends_on = [h]  retry = { attempts: 1 }  compensate : Echo { input { undo = a.f } }
        }
        node b : subgraph("stuck") { depends_on = [a]  timeout = 30ms  fallback = "late" }
        node c : Break { input { b = b.output } }""")
    assert failure(run).node == "c"
    assert [inputs for _, inputs in calls] == [{}, {"b": "late"}, {"undo": 1.0}, {"undo": "inner"}]


def test_the_apps_functions_work_wherever_an_expression_stands(start, app):
    serial = count(1)
    app.function(name="serial")(lambda: next(serial))

    @app.function
    def twice(n: int) -> int:
        return 2 * n

    members = """
        transform id { v = serial() }
        node a : Echo { input { v = twice(id.v) + id.v } }
        branch on twice(a.v) { twice(3) -> each  otherwise -> never }
        foreach each : x in [1, 2].filter(x -> twice(x) > 2) { transform t { v = twice(x) } }
        foreach never : x in [serial()] { transform u { v = x } }
        loop l { transform n { v = carry.v ?? 1 }  carry { v: twice(n.v) }  until twice(n.v) > 4 }
        node f : Break { fallback = twice(21) }"""
    assert start(members).result(PATIENCE) == {"each": [{"t": {"v": 4}}], "never": None, "l": {"n": {"v": 4}}, "f": 42}
    assert next(serial) == 2


def test_a_function_that_raises_fails_its_node(start, app):
    app.function(name="inverse")(lambda n: 1 / n)
    failed = failure(start("transform t { v = inverse(0) }"))
    assert failed.node == "t" and "inverse raised ZeroDivisionError" in failed.error["message"]


def test_the_sample_of_everything_runs(site, app, tmp_path):
    app.step(name="Price")(lambda nights, label: {"cents": 250 * nights, "terms": {"refundable": True}})
    app.step(name="Release")(lambda cents: None)
    app.step(name="Clean")(lambda room, first: [room, first])
    app.step(name="Look")(lambda seen, last: {"seen": seen, "state": "free" if last else "busy"})
    (tmp_path / "all.bloge").write_text(EVERYTHING, encoding="utf-8")
    workflow = app.load(tmp_path / "all.bloge")
    site.worker(app)
    run = site.client.start(
        workflow, {"guest": "Bo", "nights": 2, "rooms": [{"name": "a-1", "beds": 1, "closed": False}]}
    )
    run.signal("wake", None)
    run.signal("payment", {"guest": "Bo"})
    assert run.result(PATIENCE) == {"plain": None, "rooms": [{"clean": ["1", True]}], "paid": {"guest": "Bo"}}


def test_python_calls_a_file_whose_imports_come_with_it(site, app, load, tmp_path):
    (tmp_path / "part.bloge").write_text("graph part { transform t { v = double(ctx.v) } }")
    app.function(name="double")(lambda v: 2 * v)
    child = load("input { v: Int } node p : Part { input { v = ctx.v } }", head='import "part" as Part')
    parent = app.workflow(name="parent")(lambda flow: flow.call(child, v=4)["p"]["t"]["v"])
    site.worker(app)
    assert site.client.start(parent, {}).result(PATIENCE) == 8


def test_a_file_near_the_nesting_limit_runs(start):
    members = "transform t { v = " + "!" * 59 + "ctx.yes }"
    members += "".join(f" foreach f{n} : x in [1] {{" for n in range(40)) + "transform u {}" + "}" * 40
    assert start(members, {"yes": True}).result(PATIENCE)["t"] == {"v": False}


def test_a_subgraphs_input_is_held_to_its_declared_types(start, load):
    load("input { n: Int } transform t { n = ctx.n }", name="child")
    failed = failure(start('node s : subgraph("child") { input { n = ctx.n } }', {"n": "two"}))
    assert failed.node == "s" and "declared as integer" in failed.error["message"]
