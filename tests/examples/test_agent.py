import pytest

from ledgerwork import Client, RunFailed
from support.waiting import PATIENCE, until

BROKEN = {"ticket": "Order 1042 arrived broken."}
REFUNDED = {"answer": "We have refunded your teapot.", "refunded": 1999}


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
    assert {step.path for step in run.steps()} == {"", "model 0", "tool 0", "model 1", "tool 1", "model 2"}


def test_crashes_repeat_no_model_call_and_no_refund(example, tmp_path):
    h = example("agent")
    h.crash("investigate", when="after")
    h.crash("refund", when="after")
    run = h.client.start("support", BROKEN)
    h.drain()
    run.approve("allow_refund")
    assert (run.result(), refunds(tmp_path)) == (REFUNDED, ["1042 1999"])
    assert [len(h.calls(step)) for step in ("investigate", "model", "refund")] == [2, 3, 1]


@pytest.mark.parametrize("reason", ["rejected", "timeout"])
def test_nothing_is_refunded_after_a_rejection_or_silence(example, reason):
    h = example("agent")
    run = h.client.start("support", BROKEN)
    h.drain()
    if reason == "rejected":
        run.reject("allow_refund", note="refunded by hand")
    with pytest.raises(RunFailed) as failure:
        run.result()
    assert (failure.value.error["reason"], h.calls("refund")) == (reason, [])


def test_an_answer_without_a_refund_asks_nobody(example):
    run = example("agent").client.start("support", {"ticket": "I do not want order 1043."})
    assert run.result() == {"answer": "A gift card cannot be refunded.", "refunded": 0}


def test_a_model_that_goes_in_circles_is_stopped_by_the_budget(example):
    def circle(ctx):
        ctx.spend(0.1)
        return {"tool": "find_order", "arguments": {"order": "1042"}}

    h = example("agent")
    h.stub("model", circle)
    with pytest.raises(RunFailed, match="budget of cost"):
        h.client.start("support", BROKEN).result()
    assert len(h.calls("model")) == 3
