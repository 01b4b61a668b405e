"""Two reviews of one report disagree. The work is disputed until an authority decides."""

from ledgerwork.ops.demo.narrator import Narrator
from ledgerwork.ops.demo.stage import Stage, expect

TITLE = "Two reviewers disagree, until an authority decides"


def play(stage: Stage, tell: Narrator) -> None:
    for reviewer in ("rae", "rob"):
        stage.client.grant(reviewer, "reviewer")
    rae, rob = (stage.client_as(reviewer).work("policy") for reviewer in ("rae", "rob"))
    approval = rae.review("approve", "Clear and fair")
    rob.review("reject", "30 days is too long")
    tell.objects(stage, "policy")
    tell.work(stage, "policy", "review", "disputed", accepted=False)
    (item,) = (item for item in stage.client.inbox() if item.work_id == "policy")
    tell.fact("inbox", f"for {item.who}: {item.reason}")

    tell.gap()
    expect("the decision", stage.client.work("policy").resolve(approval.id, "30 days is the law").standing, "valid")
    expect("the acceptance", rae.accept().standing, "valid")
    tell.objects(stage, "policy")
    tell.work(stage, "policy", "done", "valid", accepted=True)
    stage.until("the mailing to run", lambda: stage.client.works("review"))
    tell.work(stage, "mailing", "review", "valid", accepted=False)
    tell.say("Both reviews stay on record. The acceptance opened the mailing's gate, and its run has reported.")
