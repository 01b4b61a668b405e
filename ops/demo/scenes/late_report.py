"""A request that was thought lost goes through. The run is disputed."""

import signal

from ledgerwork.ops.demo.narrator import Narrator
from ledgerwork.ops.demo.stage import Stage, expect

TITLE = "A late report contradicts the record"


def play(stage: Stage, tell: Narrator) -> None:
    stall = stage.provider.stall("order-3", "before_charging")
    run = stage.order(3, 1250)
    stage.until("the request to reach the provider", stall.reached.is_set)
    tell.events(run)

    sleeper = stage.worker_of(run, "charge")
    stage.workers[sleeper].send_signal(signal.SIGSTOP)
    tell.fault(f"{sleeper} freezes, with its request stuck on the way")
    stage.settle(run)
    tell.events(run)
    recorded = run.effects()[0].receipt

    tell.fault(f"the stuck request goes through, and {sleeper} wakes up")
    stall.released.set()
    stage.workers[sleeper].send_signal(signal.SIGCONT)
    stage.until("the late report to be disputed", lambda: run.effects()[0].disputed)
    tell.events(run)
    tell.verdict(stage, run, "succeeded", "disputed", ledger=[1250, 1250])
    expect("the receipt on record", run.effects()[0].receipt, recorded)
    tell.say("No engine can prevent this one. Both receipts are kept, and a person is told.")
