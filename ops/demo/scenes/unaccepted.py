"""An agent reports its task as done. Dependent work waits until someone else accepts it."""

from ledgerwork.ops.demo import shop
from ledgerwork.ops.demo.narrator import Narrator
from ledgerwork.ops.demo.stage import Stage, expect

TITLE = "An agent's task is done, but not accepted"


def play(stage: Stage, tell: Narrator) -> None:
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
