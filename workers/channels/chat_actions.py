"""Acts on a click or a message in a chat. Each refusal is recorded, and the user is told."""

from functools import partial
from shlex import quote

from msgspec.structs import replace

from ledgerwork.api.authoring.channels import Chat, Mention, StartRun
from ledgerwork.api.context import Context, Flake
from ledgerwork.core import payloads
from ledgerwork.core.errors import BrokenStream, InvalidValue, NotFound, PayloadError, Refused, RunErased
from ledgerwork.core.events.channels import Audience, Verdict
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.commands import Handle
from ledgerwork.core.runs.control import approvals
from ledgerwork.core.runs.erasure import refuse_if_erased
from ledgerwork.core.stop_words import is_stop
from ledgerwork.engine.engine import Engine
from ledgerwork.engine.governance.publisher import Author
from ledgerwork.engine.operations import inbound
from ledgerwork.engine.transaction import Transaction
from ledgerwork.projections.read import raw
from ledgerwork.workers.channels import subscribers
from ledgerwork.workers.channels.adapter import Adapter, Click, Place, Said, approve_elsewhere
from ledgerwork.workers.channels.buttons import Button
from ledgerwork.workers.channels.inbound import Request
from ledgerwork.workers.channels.interruptions import Interruptions

_ADMIN = "admin"


class ChatActions:
    def __init__(self, name: str, declared: Chat, chat: Adapter, engine: Engine, interruptions: Interruptions) -> None:
        self._name, self._declared, self._chat, self._engine = name, declared, chat, engine
        self._interruptions = interruptions

    def take(self, ctx: Context) -> None:
        request = Request(ctx, self._engine)
        if request.handled:
            return
        heard = self._chat.read(request.body)
        identity = self._declared.identify(heard.user)
        request.act_as(identity or self._name)
        if isinstance(heard, Click):
            request.act(lambda tx: self._click(tx, request, heard, identity))
        else:
            self._message(ctx, request, heard, identity)

    def _click(self, tx: Transaction, request: Request, click: Click, identity: str | None) -> Handle:
        button = click.button
        if button is None:
            return self._tell("refused", click.place, None, "That button was not signed here, so nothing changed.")
        if identity is None:
            return self._tell("refused", click.place, button.run_id, _stranger(click.user))
        tx.ledger.hold()  # its lock comes before those of runs
        tx.open([request.id, button.run_id])
        try:
            refuse_if_erased(tx.run(button.run_id))
            handle = _stop(tx, button) if button.action == "stop" else _decide(tx, button, click.note, self._chat)
        except (BrokenStream, NotFound, RunErased) as error:
            if isinstance(error, BrokenStream) and not error.stream.endswith(button.run_id):
                raise  # the run is sound, and this can be tried again
            inbound.adopt(tx, self._audience(click.place, button.run_id), click.card)
            handle = Handle("refused", button.run_id, "The run is quarantined, erased or gone.")
        except Refused as error:
            handle = Handle("refused", button.run_id, str(error))
        if handle.verdict == "refused":
            said = f"{identity} pressed {button.action.capitalize()}, and nothing changed. {handle.detail}"
            handle = self._tell("refused", click.place, button.run_id, said)
        elif handle.verdict == "stopped":
            stopped = (run for run in map(tx.run, filter(tx.has_changed, tx.run_ids)) if run.ending == "cancelled")
            if aftermath := self._interruptions.aftermath(stopped):
                handle = self._tell("stopped", click.place, button.run_id, f"{identity} pressed Stop. {aftermath}")
        return handle

    def _message(self, ctx: Context, request: Request, said: Said, identity: str | None) -> None:
        conversation, thread = said.place
        find = partial(raw.control_in, channel=self._name, conversation=conversation, thread=thread or "")
        control = self._engine.read(find) if said.in_thread else None
        if said.in_thread and not control and ctx.attempt == 1:
            raise Flake("The message before it may be about to start a run.", retry_after="1s")
        # Of the messages that are not addressed to us, the server stores only those that say stop.
        stop = not said.addressed or is_stop(said.plain, self._declared.stop_words, in_thread=said.in_thread)
        if control and control.live:
            # Whatever the words, a thread has one run at a time.
            how = f"press Stop on its card, or run `ledgerwork cancel {quote(control.run_id)}`."
            text = f"Run {control.run_id} goes on, and a message neither stops it nor starts another. To stop it, {how}"
            handle = replace(self._tell("ignored", said.place, control.run_id, text), card=control.ts)
        elif stop and (control or said.addressed):
            text = "No run goes on in this thread, and none was started."
            handle = self._tell("ignored", said.place, control.run_id if control else None, text)
        elif not (said.addressed and self._declared.mention):
            handle = Handle("ignored")
        elif identity is None:
            handle = self._tell("refused", said.place, None, _stranger(said.user))
        elif (wanted := self._declared.mention(Mention(said.text, identity, conversation))) is None:
            handle = Handle("ignored")
        elif not isinstance(wanted, StartRun):
            raise PayloadError(f"The function for mentions must return a StartRun or None, not {wanted!r}.")
        else:
            try:
                request.start(wanted, self._audience(said.place, None))
                return
            except (InvalidValue, Refused) as error:
                handle = self._tell("refused", said.place, None, f"Nothing was started. {error}")
        request.act(lambda tx: replace(handle, run=control.run_id) if control else handle)

    def _tell(self, verdict: Verdict, place: Place, run_id: str | None, text: str) -> Handle:
        return Handle(verdict, run_id, text, reply_to=self._audience(place, run_id or ""))

    def _audience(self, place: Place, root: str | None) -> Audience:
        return subscribers.audience(self._name, self._declared, *place, root)


def _decide(tx: Transaction, button: Button, note: str | None, chat: Adapter) -> Handle:
    node, path, visit, _ = subscribers.required(button.about, "the button's step")
    said = None if note is None else payloads.dump(note)
    answer = commands.Answer(node, button.action == "approve", button.digest, said, path, visit)
    step, request = approvals.addressed(tx.run(button.run_id), answer)
    if answer.approved and step.waiting and request.shown and not chat.shows_whole(**payloads.decode(request.shown)):
        raise Refused(approve_elsewhere(button.run_id, step.id, request.digest))
    decision = tx.apply(button.run_id, tx.judge_answer(button.run_id, answer, None))
    if decision.answer:
        raise Refused(decision.answer)
    if not decision.events:
        return Handle("ignored", button.run_id, "The same decision had been made already.")
    return Handle("approved" if answer.approved else "rejected", button.run_id)


def _stop(tx: Transaction, button: Button) -> Handle:
    state = tx.run(button.run_id)
    if (state.graph.name, state.origin.started_by) != (button.workflow, button.requester):
        raise Refused("The button belongs to another run with the same id.")
    if tx.actor != button.requester and not Author(tx.ledger, tx.actor).holds(_ADMIN, state.work_id or ""):
        raise Refused(f"Only {button.requester}, who started the run, or an admin can stop it.")
    if state.ending == "cancelled":
        return Handle("ignored", state.id, "It had been stopped already.")
    if not tx.apply(state.id, commands.Cancel()).events:
        raise Refused(f"It came too late: the run {f'has {state.finished}' if state.finished else 'is being undone'}.")
    return Handle("stopped", state.id)


def _stranger(user: str) -> str:
    return f"The user {user} is mapped to no identity, so nothing changed."
