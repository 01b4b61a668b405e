"""A run fails and its charge is undone, so it stays valid."""

from ledgerwork.ops.demo.narrator import Narrator
from ledgerwork.ops.demo.stage import Stage, expect

TITLE = "The shipment fails after the card was charged"


def play(stage: Stage, tell: Narrator) -> None:
    run = stage.order(5, 3000, country="AQ")
    stage.settle(run)
    tell.events(run)
    tell.verdict(stage, run, "failed", "valid", ledger=[3000, -3000])
    expect("the effect", [effect.state for effect in run.effects()], ["compensated"])
    tell.say("Refunded with the original receipt. The run failed, and its record is sound.")
