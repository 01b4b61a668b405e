"""A durable function's run over HTTP."""

from support.apps.refunds import app
from support.waiting import PATIENCE, reaches, until


def test_a_function_is_started_approved_resolved_signalled_and_forked(site, client, api):
    site.worker(app)
    client.grant("ada", "admin")
    call, shop = api(), api("shop")
    refused = shop("POST", "/runs", {"workflow": "refund", "input": {"order": "a", "cent": 1}}, 422)
    assert "'cents' is a required property" in refused["detail"]
    shop("POST", "/runs", {"workflow": "refund", "input": {"order": "unknown", "cents": 9900}, "id": "r"})
    run = client.run("r")
    reaches(run, "waiting")
    (asked,) = call("GET", "/runs/r/approvals")["items"]
    assert asked["params"] == {"order": "unknown", "cents": 9900}
    call("POST", "/runs/r/approve", {"digest": asked["digest"]})
    reaches(run, "blocked")
    call("POST", "/runs/r/resolve", {"node": "pay", "receipt": {"id": "found"}})
    until(lambda: "thanks" in (run.info().reason or ""))
    assert (
        "payload.stars" in call("POST", "/runs/r/signal", {"name": "thanks", "payload": {"stars": "x"}}, 422)["detail"]
    )
    assert call("POST", "/runs/r/signal", {"name": "thanks", "payload": {"stars": 5}})["outcome"] == "delivered"
    assert call("GET", "/runs/r", wait=PATIENCE)["output"] == {"id": "found"}
    steps = {step["node"] for step in call("GET", "/runs/r/steps")["items"]}
    assert steps == {"refund", "look_up", "approval", "pay", "thanks", "sleep"}
    assert call("GET", "/runs", failed_node="look_up")["items"] == []
    assert call("POST", "/runs/r/fork", {"node": "thanks"})["fork_of"] == "r"
