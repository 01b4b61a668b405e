"""A check: runs a test command and judges its JUnit XML. It is safe to repeat."""

import shlex
import tempfile
import uuid
from pathlib import Path
from typing import Any

from ledgerwork.api.authoring.programs import JUNIT, CheckProgram
from ledgerwork.api.context import Context
from ledgerwork.core import payloads
from ledgerwork.core.names import well_formed
from ledgerwork.core.runs.commands import Report
from ledgerwork.workers.agents import junit, sandbox, tasks, verdicts
from ledgerwork.workers.agents.folders import Exit, Folder
from ledgerwork.workers.runtime.jobs import Job

_REASONS = {"FAIL": "check_failed", "PARTIAL": "check_partial", "NOT_RUN": "check_not_run"}
_TESTS_IN_A_NOTE = 10


def run_check(job: Job, program: CheckProgram, ctx: Context, inputs: dict[str, Any]) -> Any:
    """The evidence, if its status is accepted. Otherwise a failing verdict that includes the evidence."""
    task = tasks.task_of(job, ctx, inputs)
    cwd = tasks.chosen_cwd(program, task) or Path.cwd()
    with tempfile.TemporaryDirectory(prefix="ledgerwork-check-", ignore_cleanup_errors=True) as scratch:
        folder = Folder(Path(scratch), str(uuid.uuid4()))
        ours = (folder.make_outbox() if program.sandbox else folder.path) / "junit.xml"
        command = [part.replace(JUNIT, str(ours)) for part in program.command]
        environment = tasks.environment(program) | {"LEDGERWORK_JUNIT_FILE": str(ours)}
        if not program.reports and command == list(program.command):
            given = environment.get("PYTEST_ADDOPTS", "")
            environment["PYTEST_ADDOPTS"] = f"{given} {shlex.quote(f'--junitxml={ours}')}".strip()
        old = _stamps(cwd, program.reports)
        stdin = payloads.show(task) + b"\n"
        try:
            needs = sandbox.Needs(writable=[folder.outbox])
            confined = sandbox.order(program.sandbox, needs, command, cwd, environment) if program.sandbox else None
        except OSError as error:
            ended = Exit("not_started", error=str(error))
        else:
            folder.start(
                command,
                stdin,
                cwd,
                environment,
                keep=program.max_output,
                seconds=program.seconds,
                tied=True,
                privileged=program.privileged,
                sandbox=confined,
            )
            ended = folder.follow(lambda: job.must_end) or folder.end_survivors()
        if ended.why == "stopped" and (job.cancelled or job.leaving):
            return Report(job.attempt.seq, "cancelled" if job.cancelled else "released")
        # A report that this command did not write is an earlier run's, and says nothing about this one.
        fresh = [path for path, stamp in _stamps(cwd, program.reports).items() if old.get(path) != stamp]
        reports = fresh or ([ours] if ours.is_file() else [])
        if program.sandbox:  # a link could make us read what the sandbox may not
            reports = [
                path
                for path in reports
                if any(path.resolve().is_relative_to(top.resolve()) for top in (cwd, folder.outbox))
            ]
        status, reason, tally = _judge(reports, ended)
        evidence = {
            "status": status,
            "reason": well_formed(reason),
            "command": [well_formed(part) for part in program.command],
            "exit_status": ended.status,
            **{result: tally.counts[result] for result in ("passed", "failed", "not_run")},
            "tests": tally.tests,
            **folder.evidence(ended, program.max_output),
        }
    return evidence if status in program.accept else Report(job.attempt.seq, "verdict", _error(evidence))


def _judge(reports: list[Path], ended: Exit) -> tuple[str, str, junit.Tally]:
    tally, how = junit.Tally(), verdicts.describe(ended)
    if not reports:
        hint = f" If it wrote some elsewhere, pass it the path {JUNIT}, or set reports=." * (ended.status in (0, 1))
        return "NOT_RUN", f"The command wrote no JUnit XML. {how}{hint}", tally
    try:
        for path in reports:
            tally.read(path)
    except junit.Unreadable as error:
        return "NOT_RUN", f"{error} {how}", junit.Tally()
    passed, failed, not_run = (tally.counts[result] for result in ("passed", "failed", "not_run"))
    counts = f"{passed:,} passed, {failed:,} failed, {not_run:,} did not run."
    if failed:
        return "FAIL", counts, tally
    if not passed:
        return "NOT_RUN", f"No test ran. {how}", tally
    if ended.why != "exited" or ended.status != 0:  # so there may have been more to run
        return "PARTIAL", f"{counts} {how}", tally
    return "PARTIAL" if not_run else "PASS", counts, tally


def _stamps(cwd: Path, pattern: str | None) -> dict[Path, tuple[int, int, int]]:
    found = {path: path.stat() for path in sorted(cwd.glob(pattern)) if path.is_file()} if pattern else {}
    return {path: (status.st_ino, status.st_mtime_ns, status.st_size) for path, status in found.items()}


def _error(evidence: dict[str, Any]) -> bytes:
    reason = _REASONS[evidence["status"]]
    lines = [f"{test['name']}: {test['message']}" for test in evidence["tests"][:_TESTS_IN_A_NOTE]]
    note = "\n".join([evidence["reason"], *(lines or [evidence["stderr"].strip()[-2000:]])]).strip()
    fields = {"type": "Fail", "message": f"{reason}: {note}", "reason": reason, "note": note}
    return payloads.dump(fields | {"evidence": evidence})
