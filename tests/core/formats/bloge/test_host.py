import pytest

from ledgerwork import InvalidValue, InvalidWorkflow, NotFound, Retry
from ledgerwork.testing import Harness


@pytest.fixture
def charge(app):
    @app.step(version=2, queue="money", effect="once", retry=Retry(max_attempts=9), timeout="9s")
    def charge(cents: int, note: str = ""): ...

    @app.function
    def half(n): ...

    return charge


def test_the_files_retry_and_timeout_are_laid_over_the_steps_own_policy(load, charge):
    workflow = load("""
        node plain : charge { input { cents = 1 } }
        node tuned : charge { input { cents = 1 }  retry = { attempts: 1, backoff: 2s }  timeout = 1m }""")
    charge.reconcile(lambda: None)  # declared after the file was loaded
    plain, tuned = (node.policy for node in workflow.graph.nodes)
    assert plain == charge.policy
    assert (tuned.version, tuned.queue, tuned.effect, tuned.reconcile) == ("2", "money", "once", plain.reconcile)
    assert (tuned.retry.max_attempts, tuned.retry.delay_ms, tuned.retry.strategy) == (2, 2000, "fixed")
    assert tuned.timeout_ms == 60_000


def test_every_attempt_at_an_effect_gets_the_same_result_of_a_function(load, charge):
    graph = load("node c : charge { input { cents = half(8) } }").graph
    assert graph.parents == {"c (value 1)": (), "c": ("c (value 1)",)}


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ("node c : chrage {}", r"g\.bloge:3:10: The app has no step 'chrage'\. Did you mean 'charge'"),
        ("node c : charge { input { cent = 1 } }", "Did you mean 'cents'"),
        ("node c : charge {}", "charge needs cents="),
        ("node c : charge { input { cents = 1 } compensate : refund {} }", "no step 'refund'"),
        ('node s : subgraph("g") {}', "no workflow 'g'"),
        ("transform t { x = haf(1) }", "Did you mean 'half'"),
        ("transform t { x = half(1, 2) }", "half cannot be called with 2 arguments"),
    ],
)
def test_what_the_app_lacks_is_reported_on_loading(app, load, charge, members, message):
    with pytest.raises(InvalidWorkflow, match=message):
        load(members)
    assert app.workflows == {}


def test_a_name_is_declared_once(app, load, charge, tmp_path):
    load("")
    with pytest.raises(InvalidValue, match="a workflow 'g' already"):
        load("")
    for name in ("half", "max", "not a name"):
        with pytest.raises(InvalidValue, match=name):
            app.function(name=name)(lambda: None)
    with pytest.raises(NotFound, match=r"Did you mean '.*/g\.bloge'"):
        app.load(tmp_path / "gg.bloge")


def test_a_file_and_a_python_workflow_cannot_call_each_other(app, load):
    app.workflow(name="python")(lambda flow: flow.call("g"))
    workflow = load('node s : subgraph("python") {}')
    with pytest.raises(InvalidWorkflow, match="would call itself"):
        workflow.graph  # noqa: B018


def test_the_harness_runs_a_file_with_the_apps_functions(app, load):
    app.function(name="double")(lambda n: 2 * n)
    load('transform t { v = double(ctx.n) } wait w = cron("@weekly") after t { on_timeout { v = t.v } }')
    harness = Harness(app)
    run = harness.client.start("g", {"n": 4})
    harness.advance("7d")
    assert run.result() == {"w": {"v": 8}}
