"""The demo from start to end."""

import time

from ledgerwork.engine.operations.audit import audit
from ledgerwork.ops.demo.auditor import forged_approval
from ledgerwork.ops.demo.narrator import Narrator
from ledgerwork.ops.demo.scenes import SCENES
from ledgerwork.ops.demo.stage import LEASE, Stage, expect, set_stage
from ledgerwork.store.diagnostics import health


def play() -> None:
    """Raises `DemoFailed` if a scene does not go as expected."""
    started, tell = time.monotonic(), Narrator()
    tell.heading("Ledgerwork: durable workflows that never guess")
    tell.say(
        "Each order charges a card, then ships. The payment provider keeps a ledger of its own, and charges as "
        "often as it is asked to. The timelines are read from the event log."
    )
    tell.gap()
    with set_stage() as stage:
        stage.staff()
        version = stage.engine.read(lambda session: health.settings(session, ["server_version"]))["server_version"]
        tell.fact("database", f"PostgreSQL {version.split()[0]}, in a temporary folder")
        tell.fact("provider", stage.provider.url)
        pids = ", ".join(f"{name} (pid {process.pid})" for name, process in stage.workers.items())
        tell.fact("workers", f"{pids}; leases of {LEASE}")
        for number, (title, scene) in enumerate(SCENES.items(), 1):
            stage.staff()
            tell.heading(f"{number}. {title}")
            scene(stage, tell)
        _review(stage, tell)
        tell.heading(f"{len(SCENES) + 1}. An auditor, with only a folder and a public key, finds a forged approval")
        forged_approval(stage, tell)
    tell.gap()
    tell.say(f"All as told, in {time.monotonic() - started:.0f} s. The database and the workers are gone.")
    tell.say("Run a workflow of your own with `ledgerwork dev MODULE:APP`.")


def _review(stage: Stage, tell: Narrator) -> None:
    tell.heading("Status says how far a run got. Standing says whether to believe it.")
    tell.summary(stage)
    expect("the runs", {run.id: (run.status, run.standing) for run in stage.client.runs("order")}, tell.verdicts)
    report = audit(stage.engine)
    expect("the audit's new findings", [finding for finding in report.findings if finding.kind != "quarantined"], [])
    tell.gap()
    tell.say(f"An audit of {report.events} events in {report.streams} streams finds nothing new.")
