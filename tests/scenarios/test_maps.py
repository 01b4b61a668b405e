import pytest

from ledgerwork import ACCEPT, NOT_DONE, App, Fail, Limits, Refused, Retry, RunFailed
from support.waiting import PATIENCE


def rows(run):
    return {(step.node, step.path): step.status for step in run.steps()}


def test_a_map_gives_its_outputs_in_input_order(world, app):
    scale = app.step(lambda item, by: item["n"] * by, name="scale")
    app.workflow(
        lambda flow: flow.map(scale, over=flow.input["all"], by=flow.input["by"]).each(concurrency=7), name="m"
    )
    world.serve(app)
    assert world.result("m", {"all": [{"n": n} for n in range(600)], "by": 2}) == [n * 2 for n in range(600)]
    assert world.result("m", {"all": [], "by": 2}) == []
    with pytest.raises(RunFailed, match="A map goes over a list, not over dict"):
        world.result("m", {"all": {}, "by": 2})


def test_a_map_past_the_limit_is_refused_with_its_size(world):
    app = App(limits=Limits(items=3))
    same = app.step(lambda item: item, name="same")
    app.workflow(lambda flow: flow.map(same, over=flow.input), name="m")
    world.serve(app)
    with pytest.raises(RunFailed, match="has 4 items; the limit is 3"):
        world.result("m", [1, 2, 3, 4])


def test_items_are_retried_apart_and_may_fail_without_failing_the_map(world, app):
    divide = app.step(lambda ctx, item: 6 // (item * (ctx.attempt - 1)), name="divide", retry=Retry(2, "10ms"))
    app.workflow(lambda flow: flow.map(divide, over=[1, 0, 3]).each(on_failure="continue"), name="m")
    world.serve(app)
    good, bad, last = world.result("m")
    assert (good, last["output"]) == ({"ok": True, "output": 6, "error": None}, 2)
    assert (bad["ok"], bad["output"], bad["error"]["type"]) == (False, None, "ZeroDivisionError")


def test_a_failed_item_stops_the_map_and_retry_repeats_no_item_that_succeeded(world, app):
    calls, broken = [], {2}
    work = app.step(lambda item: calls.append(item) or 1 / (item not in broken), name="work")
    app.workflow(lambda flow: flow.map(work, over=range(5)).each(concurrency=1), name="m")
    run = world.serve(app).start("m")
    info = world.reaches(run, "failed")
    assert (info.failed_node, info.reason) == ("work", "'work' failed: work[2]: ZeroDivisionError: division by zero.")
    assert rows(run) == {
        ("work", ""): "failed",
        ("work", "0"): "succeeded",
        ("work", "1"): "succeeded",
        ("work", "2"): "failed",
    }
    broken.clear()
    run.retry(info.failed_node)
    assert (run.result(PATIENCE), calls) == ([1.0] * 5, [0, 1, 2, 2, 3, 4])


def test_items_have_keys_of_their_own_and_are_compensated_in_reverse(world, app):
    keys, undone = [], []

    @app.step(effect="once")
    def book(ctx, item):
        if item == "full":
            raise Fail("sold_out")
        keys.append(ctx.idempotency_key)
        return item.upper()

    book.compensate(lambda item, receipt: undone.append((item, receipt)))
    app.workflow(lambda flow: flow.map(book, over=flow.input).each(concurrency=1), name="m")
    world.serve(app)
    with pytest.raises(RunFailed) as failure:
        world.result("m", ["a", "b", "full", "c"])
    assert (len(set(keys)), undone) == (2, [("b", "B"), ("a", "A")])
    assert {name: failure.value.error[name] for name in ("reason", "path")} == {"reason": "sold_out", "path": "2"}


def test_an_unknown_item_blocks_until_it_is_resolved_by_its_path(world, app):
    pay = app.step(lambda item: 1 / item, name="pay", effect="once")
    app.workflow(lambda flow: flow.map(pay, over=[0, 1, 0]).fallback("gave up"), name="m")
    client = world.serve(app)
    run = client.start("m")
    world.until(lambda: len(client.inbox()) == 2)
    with pytest.raises(Refused, match=r"Name one, such as 'pay\[0\]'"):
        run.resolve("pay", "r")
    run.resolve("pay[2]", "r")
    run.resolve("pay", NOT_DONE)
    assert run.result(PATIENCE) == "gave up"


def test_a_retry_over_another_list_does_not_take_one_items_effect_for_anothers(world, app):
    lists, sent, broken = [["a", "c"], ["a", "b"]], [], [True]
    fetch = app.step(lambda: lists.pop(), name="fetch")
    fetch.compensate(lambda: None)
    send = app.step(lambda item: sent.append(item) or item, name="send", effect="once")
    last = app.step(lambda value: value if not broken else 1 / 0, name="last")
    app.workflow(lambda flow: flow.step(last, value=flow.map(send, over=flow.step(fetch))), name="m")
    run = world.serve(app).start("m")
    world.reaches(run, "failed")
    broken.clear()
    run.retry()
    assert 'stand for the items ["b"]' in world.asks("inputs_changed").reason
    run.resolve("send", ACCEPT)
    assert (run.result(PATIENCE), sorted(sent)) == (["a", "c"], ["a", "b", "c"])


def test_cancelling_reaches_into_a_map(world, app):
    slow = app.step(lambda item: 1 / 0, name="slow", retry=Retry(2, "1h"))
    app.workflow(lambda flow: flow.map(slow, over=range(5)).each(concurrency=2), name="m")
    run = world.serve(app).start("m")
    world.reaches(run, "waiting")
    assert run.cancel().status == "cancelled"
    assert rows(run) == dict.fromkeys([("slow", ""), ("slow", "0"), ("slow", "1")], "cancelled")


def test_outputs_that_together_pass_the_limit_fail_the_map_with_their_size(world):
    app = App(limits=Limits(payload_bytes=100))
    wordy = app.step(lambda item: "x" * 60, name="wordy")
    app.workflow(lambda flow: flow.map(wordy, over=[1, 2]), name="m")
    world.serve(app)
    with pytest.raises(RunFailed, match="output takes 127 bytes as JSON; the limit is 100") as failure:
        world.result("m")
    assert failure.value.error["reason"] == "invalid_output"
