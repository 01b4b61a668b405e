"""An agent's attempt, and its reconciler.

    attempt.started -> session.opened -> the supervisor starts -> session.started -> session.ended -> the report

`session.opened` commits before any process exists, and is refused for an attempt that has been taken over. So an
attempt without it has no process, on any host. `session.ended` is recorded only when no process is left. Between the
two, only the session's folder can tell, and where it cannot the effect stays unknown.
"""

import time
import uuid
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from ledgerwork.api.authoring.programs import AgentProgram
from ledgerwork.api.context import NOT_DONE, Context, Fail, Flake, to_millionths
from ledgerwork.core import payloads
from ledgerwork.core.events import agent_sessions as ev
from ledgerwork.core.runs.commands import Report, SessionNote
from ledgerwork.core.runs.decision import own_error
from ledgerwork.core.runs.state.step import AgentSession, Attempt
from ledgerwork.core.size_limits import Limits
from ledgerwork.workers.agents import layout, liveness, tasks, verdicts
from ledgerwork.workers.agents.folders import Exit, Folder
from ledgerwork.workers.agents.presets import COST, DIALECTS, Plain
from ledgerwork.workers.agents.verdicts import Answer
from ledgerwork.workers.runtime.jobs import Job

# The worker's timer fires first. The supervisor's is for when no worker is there.
_BACKSTOP_SECONDS = 1.0


class AgentCall:
    def __init__(self, job: Job, program: AgentProgram, limits: Limits) -> None:
        self._job, self._program, self._limits = job, program, limits
        self._began, timeout_ms = time.monotonic(), job.step.policy.timeout_ms
        self._seconds = timeout_ms / 1000 + _BACKSTOP_SECONDS if timeout_ms else None
        self._earlier = [(a, a.session) for a in map(job.state.attempts.__getitem__, job.step.sessions) if a.session]

    def run(self, ctx: Context, inputs: dict[str, Any]) -> Any:
        """The agent's output, or a report of why there is none. Raises its verdict."""
        job = self._job
        if answer := self._undelivered():
            return self._deliver(answer)
        task, home, token = tasks.task_of(job, ctx, inputs), layout.node_folder(job), str(uuid.uuid4())
        cwd = tasks.chosen_cwd(self._program, task)
        if cwd is None:
            (cwd := home / "work").mkdir(parents=True, exist_ok=True)
        folder = Folder(home / f"visit-{ctx.visit}-attempt-{ctx.attempt}-{token[:8]}", token)
        folder.path.mkdir(parents=True)
        dialect, place = self._dialect(folder), liveness.here()
        resumes = self._to_resume(place) if dialect.resumes else None
        command, stdin = dialect.command(resumes), dialect.stdin(task)
        environment = tasks.environment(self._program, *dialect.variables)
        environment[verdicts.VERDICT_VARIABLE] = str(_verdict_file(folder, job.attempt))

        about = _about(job.attempt)
        opened = ev.SessionOpened(token=token, place=place, folder=str(folder.path), resumes=resumes, **about)
        session = self._record(opened)
        if session is None:
            return Report(job.attempt.seq, "not_started")
        ended = Exit("stopped") if job.must_end else None
        if not ended:
            # An event that holds the largest output, both as text and as data, has to fit in the end that is kept.
            keep = max(2 * self._limits.payload_bytes, self._program.max_output)
            try:
                folder.start(command, stdin, cwd, environment, keep=keep, seconds=self._seconds)
            except OSError as error:
                ended = Exit("not_started", error=str(error))
        return self._deliver(self._await_end(job.attempt, session, folder, ended))

    def recover(self) -> Any:
        """The last attempt's output, or `NOT_DONE` if it ended without any. Raises `CannotTell`."""
        attempt = self._job.state.attempts[self._job.step.last_run]
        if (session := attempt.session) is None:
            return NOT_DONE
        folder = Folder(Path(session.opened.folder), session.opened.token)
        answer = _answer_of(session) if session.ended else self._await_end(attempt, session, folder)
        return answer.output if answer.verdict == "produced" else NOT_DONE

    def _undelivered(self) -> Answer | None:
        """A failure that a reconciler found. A reconciler can only say "not done", so the next attempt reports it."""
        if self._earlier:
            attempt, session = self._earlier[-1]
            unheard = attempt.number == self._job.attempt.number - 1 and attempt.outcome in ("lost", "released")
            if unheard and session.ended and session.ended.ending not in ("produced", "interrupted"):
                return _answer_of(session)
        return None

    def _to_resume(self, place: ev.Place) -> str | None:
        """The last session of this visit, if it got as far as saying its id, and its files are here."""
        session = self._earlier[-1][1] if self._earlier else None
        is_near = session and session.opened.place.host == place.host and Path(session.opened.folder).is_dir()
        return session.id if session and is_near else None

    def _await_end(self, attempt: Attempt, session: AgentSession, folder: Folder, ended: Exit | None = None) -> Answer:
        """Wait for the session to end, and record how it did."""
        job, dialect, known_id = self._job, self._dialect(folder), session.id

        def note_id() -> None:
            nonlocal known_id
            if not known_id and (known_id := dialect.session_id()):
                job.send(SessionNote(job.attempt.seq, ev.SessionStarted(session_id=known_id, **_about(attempt))))

        def must_stop() -> bool:
            called_off = job.state.ending == "cancelled" or job.state.is_superseded(job.step)
            return called_off or job.must_end or self._is_overdue(attempt)

        ended = ended or folder.follow(must_stop, note_id)
        ended = ended or folder.make_sure(session.opened.place, self._age(attempt))
        note_id()
        if ended.why == "stopped" and (job.abandoned or attempt.outcome == "timed_out" or self._is_overdue(attempt)):
            ended = replace(ended, why="timeout")

        evidence, (printed, totals) = folder.evidence(ended, self._program.max_output), dialect.said()
        said = verdicts.read_file(_verdict_file(folder, attempt), self._limits) or printed
        answer = verdicts.conclude(said, ended, evidence, required=self._program.require_verdict or _judges(job))
        if session.opened.resumes and not known_id and answer.verdict == "failed" and ended.why == "exited":
            answer = Answer("blocked_infra", note=f"Its session could not be resumed. {answer.note}")
        if answer.cost is not None and not totals:
            totals = {COST: to_millionths(answer.cost)}
        own = self._since_resuming(session, totals)
        fact = ev.SessionEnded(
            ending=answer.verdict,
            exit_status=ended.status,
            cost=own.pop(COST, None),
            tokens=own or None,
            totals=totals or None,
            **_about(attempt),
        )
        fields = {name: value for name, value in msgspec.structs.asdict(answer).items() if value is not None}
        recorded = self._record(fact, payloads.dump(fields | evidence))
        if not (recorded and recorded.ended):
            raise liveness.CannotTell("The agent has ended, but that could not be recorded.")
        folder.tidy()
        return _answer_of(recorded)  # another worker may have been first

    def _age(self, attempt: Attempt) -> float:
        """In seconds, without trusting this machine's clock to agree with the database's."""
        return (self._job.attempt.started_at - attempt.started_at) / 1e6 + time.monotonic() - self._began

    def _is_overdue(self, attempt: Attempt) -> bool:
        return self._seconds is not None and self._age(attempt) > self._seconds

    def _since_resuming(self, session: AgentSession, totals: dict[str, int]) -> dict[str, int]:
        """A resumed session counts on from its last total, unless its program is one that starts again at zero."""
        before: dict[str, int] = {}
        for _, earlier in self._earlier:
            if session.opened.resumes and earlier.id == session.opened.resumes and earlier.ended:
                before = earlier.ended.totals or before
        if any(total < before.get(name, 0) for name, total in totals.items()):
            before = {}
        return {name: total - before.get(name, 0) for name, total in totals.items()}

    def _deliver(self, answer: Answer) -> Any:
        job = self._job
        if answer.verdict == "produced":
            return answer.output
        if answer.verdict == "attributed":
            raise Fail(answer.fail_reason or "", answer.note, answer.target_node)
        if answer.verdict == "failed":
            return Report(job.attempt.seq, "failed", own_error(answer.fail_reason or "", answer.note or ""))
        if answer.verdict == "interrupted" and (job.cancelled or job.leaving):
            return Report(job.attempt.seq, "cancelled" if job.cancelled else "released")
        raise Flake(answer.note or answer.fail_reason or "The agent answered blocked_infra.")

    def _dialect(self, folder: Folder) -> Plain:
        return DIALECTS[self._program.preset](self._program, folder, self._limits)

    def _record(self, fact: ev.SessionFact, payload: bytes | None = None) -> AgentSession | None:
        """The session as it is once the fact has been committed, or refused."""
        reply = self._job.ask(SessionNote(self._job.attempt.seq, fact, payload)).result()
        return reply[0].attempts[fact.attempt].session if reply else None


def _about(attempt: Attempt) -> dict[str, Any]:
    return attempt.step_id._asdict() | {"attempt": attempt.seq}


def _verdict_file(folder: Folder, attempt: Attempt) -> Path:
    return folder.path / f"attempt-{attempt.number}.json"


def _answer_of(session: AgentSession) -> Answer:
    if not session.report:
        raise liveness.CannotTell("The agent has ended, but its answer is not on record.")
    return msgspec.convert(payloads.decode(session.report), Answer)


def _judges(job: Job) -> bool:
    """Whether it is a work graph's validator or triager, whose silence must never pass for approval."""
    names = f"{job.step.id.node} {job.step.policy.step}".lower()
    return job.state.graph.is_work and ("validator" in names or "triager" in names)
