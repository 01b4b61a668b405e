"""The worker dies between the charge and its record. The run stays valid."""

from ledgerwork.ops.demo.narrator import Narrator
from ledgerwork.ops.demo.stage import Stage, expect

TITLE = "A worker is killed right after the charge"


def play(stage: Stage, tell: Narrator) -> None:
    stall = stage.provider.stall("order-1", "after_charging")
    run = stage.order(1, 1999)
    stage.until("the provider to take the money", stall.reached.is_set)
    tell.events(run)

    victim = stage.worker_of(run, "charge")
    pid = stage.workers[victim].pid
    stage.kill(victim)
    stall.released.set()
    tell.fault(f"kill -9 {pid}: the card is charged, and {victim} never hears")
    stage.staff()

    stage.settle(run)
    tell.events(run)
    tell.verdict(stage, run, "succeeded", "valid", ledger=[1999])
    sources = [event.data["source"] for event in run.history() if event.type == "effect.confirmed"]
    expect("the source of the receipt", sources, ["reconciler"])
    tell.say("Charged once. Another worker found out what had happened before it acted.")
