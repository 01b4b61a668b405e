"""Matches a function's calls to its record, and hands over their results in the order in which they were recorded.

A result is handed over only when the function is idle, and new calls are asked for only when no recorded result is
left. So the first execution and every replay go through exactly the same states.
"""

import asyncio
import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import count

from msgspec.structs import replace

from ledgerwork.core import payloads
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.commands import CallsRequest, Divergence
from ledgerwork.core.runs.effects import footprints
from ledgerwork.core.runs.effects.idempotency import derive
from ledgerwork.core.runs.functions.journal import FunctionJournal
from ledgerwork.core.runs.state import RunState, Step
from ledgerwork.core.runs.state.step import Failure
from ledgerwork.core.runs.steps.journal import Entry, call_of
from ledgerwork.workers.execution.inner_futures import PutOff
from ledgerwork.workers.functions.answers import Answers
from ledgerwork.workers.functions.calls import Asked, Call, Closure, Plain, Value
from ledgerwork.workers.functions.entrants import Entrant

# One transaction records at most this many calls of a function, so that a wide `gather` does not hold up other runs.
_CALLS_A_TURN = 1000


class Replay:
    def __init__(self, state: RunState, function: Step, loop: asyncio.AbstractEventLoop) -> None:
        self.state, self.attempt, self._loop = state, function.attempt, loop
        self.journal, self._read_up_to = FunctionJournal(state, function), state.calls.count
        self.open: dict[Call, None] = {}  # those whose results the function still waits for
        self.working = 0  # how many of those are not waits
        self.last_answered = ""
        self.last_outcome = 0  # names the last result in a way that a retry which makes its call again does not repeat
        self.answers = Answers(state)
        self.now = state.updated_at  # the database's time when the function last went on
        self.has_backlog = False
        self.is_racing = False  # `ctx.first` is calling off its losers
        self.dropped: Divergence | None = None
        self._latest_seen = 0.0  # the event of the latest result or value that the function has been given
        self._new: dict[Call, None] = {}  # to be asked for
        self._watched: dict[str, Call] = {}  # on record or asked for, and not known to have ended
        self._answers: list[tuple[int, int, Call, Step | Failure]] = []
        self._arrivals = count()
        self._ranks: dict[tuple[str, str], int] = {}
        self._failed: defaultdict[tuple[str, str], list[Call]] = defaultdict(list)
        self._cancelling: dict[tuple[str, str], int] = {}
        self._held: dict[tuple[str, str], list[Call]] = {}  # until the identical calls that are cancelling have ended
        self._called_off: list[Call] = []
        self._values: list[tuple[Entry, str, str, Value]] = []
        self._closures: dict[str, Call] = {}  # by node: the closure steps that may yet have to run

    def catch_up(self, state: RunState, attempt: int) -> None:
        changed = state.calls_since(self._read_up_to)
        self.journal.catch_up(state, () if attempt == self.attempt else changed)
        self.state, self.attempt, self._read_up_to, self.now = state, attempt, state.calls.count, state.updated_at
        for step_id in changed:
            if call := self._watched.get(step_id.node):
                self._look_at(call)

    def _record(self, call: Call) -> Step:
        return self.state.steps[self.state.current(call.node)]

    def _was_repeated(self, call: Call) -> bool:
        """Whether its record has gone on to a later try."""
        return call.repeats < len(call_of(self._record(call)).failures)

    # What the function does

    def begin(self, asked: Asked) -> Call:
        call = Call(asked, self._loop, self._cancel)
        self.open[call] = None
        self.working += not asked.is_wait
        self._match(call)
        return call

    def _match(self, call: Call) -> None:
        asked = call.asked
        if self._cancelling and (asked.name, asked.digest) in self._cancelling:
            self._held.setdefault((asked.name, asked.digest), []).append(call)
            return
        if not (self._failed and self._repeat(call)):
            call.digest = self._digest(asked)
            call.entry = self.journal.match(asked.name, call.digest)
            if call.entry and asked.plain:
                call.entry = self.journal.unless_outdated(call.entry, asked.reads, self._latest_seen)
        if call.entry and not call.entry.due:
            self._watch(call)
        else:
            self._new[call] = None

    def _digest(self, asked: Asked, *, takes: bool = True) -> str:
        digest = self._ranked(asked.name, asked.digest, takes=takes)
        has_reads = asked.closure and asked.reads
        return self.journal.with_reads(asked.name, digest, asked.reads, self._latest_seen) if has_reads else digest

    def _ranked(self, name: str, digest: str, *, takes: bool = True) -> str:
        """Equal calls are told apart by their order, since an earlier one may never have been recorded."""
        rank = self._ranks.get((name, digest), 0) + 1
        if takes:
            self._ranks[name, digest] = rank
        return digest if rank == 1 else derive(digest, rank)

    def _repeat(self, call: Call) -> bool:
        """Repeating a failed step that may have had an effect, or a failed or cancelled child, tries the same one."""
        asked = call.asked
        if not (failed := self._failed.get((asked.name, asked.digest))):
            return False
        last = failed.pop(0)
        assert last.entry
        record = self._record(last)
        if self._was_repeated(last):
            call.entry = replace(last.entry, due=False)
        elif self.journal.answers(asked.name, self._digest(asked, takes=False)):
            return False
        elif record.control.child or any(map(footprints.stands, footprints.of_call(self.state, record))):
            call.entry = self.journal.renewed(record)
        else:
            return False
        call.digest, call.repeats = last.digest, last.repeats + 1
        return True

    def value(self, name: str, digest: str, make: Callable[[], Value | None]) -> bytes | None:
        """The value on record for this call. If there is none, `make` gives the one to record, if any."""
        entry = self.journal.match(name, digest := self._ranked(name, digest))
        if entry and not entry.due:
            record = self.state.steps[entry.id]
            self._latest_seen = max(self._latest_seen, record.ended_seq)
            return record.output
        if (value := make()) is None:
            return None
        self._latest_seen = math.inf
        self._values.append((entry or self.journal.add(name, digest, None), name, digest, value))
        return value.payload

    def _cancel(self, call: Call) -> bool:
        """Whether the call ends now. If it may have an effect, the record says how it ends, as it will in a replay."""
        if call in (held := self._held.get((call.asked.name, call.asked.digest), [])):
            held.remove(call)
            self._close(call)
            return True
        is_new = call in self._new
        if is_new and not (call.was_cancelled or self.is_racing or self.dropped):
            self._note_dropped(call)
        if not call.asked.may_have_effects:
            self._close(call)
            if plain := call.asked.plain:
                plain.is_called_off = True
                if plain.stop:
                    plain.stop()
            elif not is_new:
                self._called_off.append(call)
            return True
        if not call.is_cancelling:
            call.put_off = PutOff(call.task)
            identity = call.asked.name, call.asked.digest
            self._cancelling[identity] = self._cancelling.get(identity, 0) + 1
            if is_new and call.was_cancelled:
                del self._new[call]
                self._watch(call)
            elif not is_new:
                self._called_off.append(call)
        return False

    def _note_dropped(self, call: Call) -> None:
        """A kept result comes at once, so it can cancel work that had time enough in the earlier epoch."""
        if call.repeats or (call.entry and self._was_repeated(call)):  # a later try is the one that counts
            return
        asked = call.asked
        is_work = asked.policy or (asked.awaited and asked.awaited.kind not in ("sleep", "signal"))
        if is_work and (found := self.journal.kept_result(self.last_answered)):
            said = f"would call off {asked.name!r} before that could be made again, since it has this result at once"
            self.dropped = replace(found, asked=payloads.dump(said))

    def give_back(self, call: Call) -> None:
        """The function will not use this call's result."""
        self._called_off += [call] if call.asked.is_wait else []

    def discard(self, entrant: Entrant[Call]) -> None:
        """Nothing will read the result of this task, so the effects that have outlasted its cancellation are lost."""
        for call in entrant.acts:
            if call.is_cancelling and call.done() and not call.cancelled():
                self.pass_over(call)

    def pass_over(self, call: Call) -> None:
        """The function will go on as if this call had had no effect. A replay does not say so again."""
        request = commands.PassOver(call.node)
        self.value(
            "(passed over)", derive(call.node, call.result().ended_seq), lambda: Value(request=lambda _: request)
        )

    def _close(self, call: Call) -> None:
        del self.open[call]
        self._new.pop(call, None)
        self.working -= not call.asked.is_wait
        if self._watched and call.entry and self._watched.get(call.node) is call:
            del self._watched[call.node]

    # What the record says

    def _watch(self, call: Call) -> None:
        self._watched[call.node] = call
        if call.asked.closure:
            self._closures[call.node] = call
        self._look_at(call)

    @property
    def has_closures(self) -> bool:
        return bool(self._closures)

    def closure_for(self, step: Step) -> Closure | None:
        """The code of this closure step, if the function has asked for it. Any thread may call this."""
        call = self._closures.get(step.id.node)
        return call.asked.closure if call and call.digest == call_of(step).digest else None

    def _look_at(self, call: Call) -> None:
        record = self._record(call)
        failures = record.failures_so_far
        answer = failures[call.repeats] if call.repeats < len(failures) else record
        if answer is record and not record.outcome:
            return
        del self._watched[call.node]
        if answer is record and record.outcome == "cancelled" and not call.is_cancelling:
            call.entry, call.was_cancelled = self.journal.renewed(record), True
            self._new[call] = None
        else:
            heapq.heappush(self._answers, (answer.ended_seq, next(self._arrivals), call, answer))

    def waits_only_for(self, step_id: StepId) -> bool:
        """Whether the function waits for this step alone, so that no other result can come before the step's."""
        call = self._watched.get(step_id.node)
        return bool(call and len(self.open) == 1 and not call.is_cancelling and self.journal.is_exhausted)

    def assume(self, state: RunState, step: Step) -> None:
        """In place of `catch_up`: take the step as succeeded at its `since`, although that has not committed."""
        self.state, self._read_up_to, self.now = state, state.calls.count, max(state.updated_at, step.since)
        self.journal.catch_up(state, ())
        self._hand_over(self._watched.pop(step.id.node), step)

    def next_answer(self) -> int | None:
        """The event at which the next result was recorded."""
        while self._answers and self._answers[0][2].done():
            heapq.heappop(self._answers)
        return self._answers[0][0] if self._answers else None

    def answer(self) -> None:
        self._hand_over(*heapq.heappop(self._answers)[2:])

    def _hand_over(self, call: Call, answer: Step | Failure) -> None:
        is_cancelled = answer.cancelled if isinstance(answer, Failure) else answer.outcome == "cancelled"
        if is_cancelled and not call.is_cancelling:
            self._go_on_to_next_try(call)
            return
        self._close(call)
        if self._closures:
            self._closures.pop(call.node, None)
        # Its task keeps it as an act. These lead back there, and would keep each turn of an agent until a collection.
        call.task = call.asked.closure = None
        self.last_answered, self._latest_seen = call.node, max(self._latest_seen, answer.ended_seq or math.inf)
        self.last_outcome = answer.last_run or answer.ended_seq
        self.answers.pass_result(answer.ended_seq)
        if self.state.epoch and self.journal.is_kept(record := self._record(call)):
            self.answers.set_again(self.state, record)
        if type(answer) is Failure and call.asked.may_have_effects:
            self._failed[call.asked.name, call.asked.digest].append(call)
        if call.is_cancelling:
            self._release_held(call, answer)
        if is_cancelled:
            call.end_as_cancelled()
        else:
            call.set_result(answer)

    def _release_held(self, ended: Call, answer: Step | Failure) -> None:
        """If it has succeeded after all, the call that was made in its place gets that result, and repeats nothing."""
        identity = ended.asked.name, ended.asked.digest
        if isinstance(answer, Step) and answer.outcome == "succeeded" and (held := self._held.get(identity)):
            self._close(heir := held.pop(0))
            heir.entry = ended.entry
            heir.set_result(answer)
        self._cancelling[identity] -= 1
        if not self._cancelling[identity]:
            del self._cancelling[identity]
            for call in self._held.pop(identity, ()):
                self._match(call)

    def _go_on_to_next_try(self, call: Call) -> None:
        """Its child was cancelled at this point, and the function still waits for it, as it may after a retry."""
        was_repeated = self._was_repeated(call)
        call.repeats += 1
        if was_repeated:
            self._watch(call)
        else:
            call.entry = self.journal.renewed(self._record(call))
            self._new[call] = None

    def elsewhere(self) -> Iterator[StepId]:
        """The open calls that the function's worker does not perform itself."""
        return (call.entry.id for call in self._watched.values() if call.entry and not call.asked.plain)

    # What is asked of the run

    def _obstacle(self, call: Call) -> Divergence | None:
        asked = call.asked
        if call.entry:
            found = self.journal.obstacle_to_renewing(call.entry, asked.journal_policy)
        else:
            found = self.journal.obstacle(asked.name, call.digest, asked.journal_policy)
        if found is None:
            return None
        is_bare = asked.plain or asked.is_signal
        shown = {"call": asked.name} | ({} if is_bare else {"inputs": payloads.load(asked.payload)})
        if asked.awaited and asked.awaited.kind == "approval":
            shown["role"] = asked.awaited.name
        if asked.closure and asked.reads:
            shown["also_reads"] = "the agent's deps or context, which may have changed"
        return replace(found, asked=payloads.dump(shown))

    def divergence(self, found: Divergence) -> Divergence:
        """For a replay that has not reached these recorded calls: the same, with the call that it makes instead."""
        obstacles = [each for call in self._new if (each := self._obstacle(call))]
        return min(obstacles, key=lambda each: each.digest is None, default=found)

    def ask(self) -> tuple[list[CallsRequest], list[tuple[Plain, commands.InnerStep]]] | Divergence:
        """The requests for the new calls, and the plain calls to perform with theirs.

        After a retry, a call may be kept back only by effects that another task has yet to reach. It waits for that.
        """
        free: list[Call] = []
        obstacles, is_clear = [], self.journal.is_clear
        for call in self._new:
            if len(free) == _CALLS_A_TURN:
                break
            found = None if is_clear and not call.entry else self._obstacle(call)
            obstacles.append(found) if found else free.append(call)
        self.has_backlog = len(free) == _CALLS_A_TURN
        if obstacles and not any(not call.asked.is_wait for call in (*free, *self._watched.values())):
            return obstacles[0]
        requests, plain = self.notes(), []
        for call in free:
            asked = call.asked
            del self._new[call]
            call.entry = entry = call.entry or self.journal.add(asked.name, call.digest, asked.journal_policy)
            self._watched[entry.id.node], call.was_cancelled = call, False
            if asked.closure:
                self._closures[entry.id.node] = call
            request = commands.InnerStep(
                self.attempt,
                entry.id,
                asked.name,
                call.digest,
                asked.payload,
                asked.policy,
                awaited=asked.awaited,
                race=asked.race,
                graphs=asked.graphs,
                reads=asked.reads,
            )
            plain.append((asked.plain, request)) if asked.plain else requests.append(request)
            if call.is_cancelling:
                requests.append(commands.CallOff(call.node))
        return requests, plain

    def notes(self) -> list[CallsRequest]:
        """The values to record, and the calls to call off. They go first, so a new wait can take a returned signal."""
        requests: list[CallsRequest] = []
        for entry, name, digest, value in self._values:
            messages = (*value.messages,)
            requests.append(commands.InnerStep(self.attempt, entry.id, name, digest, value.payload, messages=messages))
            requests += [value.request(self.attempt)] if value.request else []
        self._values.clear()
        requests += self.answers.take(self.state, self.attempt)
        return requests + self._call_offs() if self._called_off else requests

    def _call_offs(self) -> list[CallsRequest]:
        """Each returned signal goes to the front of its FIFO, so the latest is returned first."""
        calls, self._called_off = self._called_off, []
        latest = (self._record(call) for call in calls if not self._was_repeated(call))
        records = [record for record in latest if _needs_calling_off(record)]
        records.sort(key=lambda record: (record.outcome is not None, -record.ended_seq))
        return [commands.CallOff(record.id.node) for record in records]


def _needs_calling_off(record: Step) -> bool:
    if not record.outcome:
        return not record.called_off
    awaited = call_of(record).awaited
    return bool(awaited and awaited.kind == "signal" and record.outcome == "succeeded" and not record.control.returned)
