"""The charge's outcome is unknown, so the run is partial."""

from ledgerwork.ops.demo.narrator import Narrator
from ledgerwork.ops.demo.stage import Stage, expect

TITLE = "Nobody can tell whether the charge happened"


def play(stage: Stage, tell: Narrator) -> None:
    stage.provider.unreachable_for.add("order-2")
    tell.fault("the provider takes the money, then answers only with errors")
    run = stage.order(2, 4500)
    stage.settle(run)
    tell.events(run)
    tell.verdict(stage, run, "blocked", "partial", ledger=[4500])
    expect("the effect", [effect.state for effect in run.effects()], ["unknown"])
    expect("the inbox", [item.kind for item in stage.client.inbox() if item.run_id == run.id], ["unknown_effect"])
    tell.say("The step has retries left, and uses none: a guess would have charged twice.")
