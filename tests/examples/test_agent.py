import pytest

from ledgerwork import Client, RunFailed
from support.waiting import PATIENCE, until

BROKEN = {"ticket": "Order 1042 arrived broken."}
REFUNDED = "We have refunded your teapot."


def refunds(folder):
    return [path.read_text() for path in folder.glob("refunds/*")]


def test_the_agent_refunds_only_once_a_person_has_approved(site, client, serve):
    site.migrate()
    serve("agent")
    with Client(site.url, "helpdesk", schema=site.schema) as helpdesk:
        run = client.run(helpdesk.start("support", BROKEN).id)
    (request,) = until(client.inbox)
    assert (request.kind, request.node, refunds(site.folder)) == ("approval", "allow_refund", [])
    run.approve("allow_refund")
    assert (run.result(PATIENCE), refunds(site.folder)) == (REFUNDED, ["1042 1999"])
    assert {"model", "find_order", "model_2", "read_policy", "refund", "model_4"} < {step.node for step in run.steps()}


def test_crashes_repeat_no_model_call_and_no_refund(example, tmp_path):
    h = example("agent")
    h.crash("support", when="after")
    h.crash("refund", when="after")
    run = h.client.start("support", BROKEN)
    h.drain()
    run.approve("allow_refund")
    assert (run.result(), refunds(tmp_path)) == (REFUNDED, ["1042 1999"])
    assert [len(h.calls(step)) for step in ("model", "refund")] == [4, 1]


@pytest.mark.parametrize("why", ["it was used", "nobody approved it in time"])
def test_nothing_is_refunded_after_a_rejection_or_silence_and_the_model_is_told(example, why):
    h = example("agent")
    run = h.client.start("support", BROKEN)
    h.drain()
    if why == "it was used":
        run.reject("allow_refund", note=why)
    assert (run.result(), h.calls("refund")) == (f"We cannot refund your teapot: {why}.", [])


def test_an_answer_without_a_refund_asks_nobody(example):
    run = example("agent").client.start("support", {"ticket": "I do not want order 1043."})
    assert run.result() == "A gift card cannot be refunded."


def test_a_model_that_goes_in_circles_is_stopped_by_the_budget(example):
    def circle(ctx):
        ctx.spend(0.1)
        return {"tool": "find_order", "arguments": {"order": "1042"}}

    h = example("agent")
    h.stub("model", circle)
    with pytest.raises(RunFailed, match="budget of cost"):
        h.client.start("support", BROKEN).result()
    assert len(h.calls("model")) == 3
