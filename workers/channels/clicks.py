"""Acts on a click in a chat. Each refusal is recorded, and the user is told.

A decision is an act, so it needs three things that a worker's database role cannot supply: the app's own `users`, the
seal that the server put on the click once it had checked the chat's signature, and a connection that proves people.
A server that has the app has all three, and so has a worker on the owner's URL.
"""

from collections.abc import Callable
from shlex import quote

from ledgerwork.api.authoring.channels import Chat
from ledgerwork.api.context import Context
from ledgerwork.core import payloads
from ledgerwork.core.authority import ADMIN
from ledgerwork.core.errors import BrokenStream, NotFound, Refused, RunErased
from ledgerwork.core.events.streams import DATABASE_ROLES, RUN
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.commands import Handle
from ledgerwork.core.runs.control import approvals
from ledgerwork.core.runs.erasure import refuse_if_erased
from ledgerwork.core.runs.status import exact_name
from ledgerwork.engine.engine import Engine
from ledgerwork.engine.governance.publisher import Author
from ledgerwork.engine.operations import inbound
from ledgerwork.engine.transaction import Transaction
from ledgerwork.store.diagnostics import health
from ledgerwork.workers.channels import buttons, subscribers
from ledgerwork.workers.channels.adapter import Click, Reader, approve_elsewhere
from ledgerwork.workers.channels.buttons import Button
from ledgerwork.workers.channels.inbound import Request
from ledgerwork.workers.channels.interruptions import Interruptions
from ledgerwork.workers.channels.replies import Replies, stranger

# `doctor` finds such refusals by these words.
NOBODY_VOUCHES = "No server is set up to vouch for clicks."
_UNSEALED = "Nothing shows that this click came through the server, so nothing changed. Press the button again."


class Clicks:
    def __init__(self, name: str, declared: Chat, chat: Reader, engine: Engine, interruptions: Interruptions) -> None:
        self._name, self._identify, self._chat, self._engine = name, declared.identify, chat, engine
        self._interruptions, self._replies = interruptions, Replies(name, declared)

    def take(self, ctx: Context) -> None:
        """For a server, which is given only clicks."""
        request = Request(ctx, self._engine)
        if request.handled:
            return
        if isinstance(click := self._chat.read(request.body), Click):
            self.act_on(request, click)
        else:
            request.act(lambda tx: Handle("ignored"))

    def act_on(self, request: Request, click: Click) -> None:
        button, tell = click.button if request.received.run else None, self._replies.tell
        # The seal covers the click's key, so a copy that is stored under another id has none.
        is_sealed = click.is_sealed and request.id == inbound.record_id(self._name, *click.key)
        is_believed = is_sealed or self._only_the_owner_writes()
        if button and button.action != "stop" and not is_believed:  # whoever can store a click can also cancel a run
            said = _UNSEALED if self._chat.checks_seals else f"Nothing changed. {_decide_elsewhere(button)}"
            request.act_as(self._name)
            request.act(lambda tx: tell("refused", click.place, button.run_id, said))
            return
        identity = self._identify(click.user)
        request.act_as(identity or self._name, f"{self._name}/{click.user}" if is_believed else None)
        if button is None:
            request.act(
                lambda tx: tell("refused", click.place, None, "The card has no such button, so nothing changed.")
            )
        elif identity is None:
            request.act(lambda tx: tell("refused", click.place, button.run_id, stranger(click.user)))
        else:
            request.act(lambda tx: self._press(tx, request, click, button))

    def _only_the_owner_writes(self) -> bool:
        """Then nobody can have forged a click, so a database of one person's needs no seals."""
        return self._engine.read(
            lambda session: (
                health.only_owner_appends(session) and not self._engine.loader(session).state(DATABASE_ROLES)
            )
        )

    def _press(self, tx: Transaction, request: Request, click: Click, button: Button) -> Handle:
        tell = self._replies.tell
        tx.ledger.hold()  # its lock comes before those of runs
        tx.open([request.id, button.run_id])
        try:
            refuse_if_erased(tx.run(button.run_id))
            is_stop = button.action == "stop"
            handle = _stop(tx, button) if is_stop else _decide(tx, button, click.note, self._chat.shows_whole)
        except (BrokenStream, NotFound, RunErased) as error:
            if isinstance(error, BrokenStream) and not error.stream.endswith(button.run_id):
                raise  # the run is sound, and this can be tried again
            inbound.adopt(tx, self._replies.audience(click.place, button.run_id), click.card)
            handle = Handle("refused", button.run_id, "The run is quarantined, erased or gone.")
        except Refused as error:
            handle = Handle("refused", button.run_id, str(error))
        if handle.verdict == "refused":
            said = f"{tx.actor} pressed {button.action.capitalize()}, and nothing changed. {handle.detail}"
            handle = tell("refused", click.place, button.run_id, said)
        elif handle.verdict == "stopped":
            stopped = (run for run in map(tx.run, filter(tx.has_changed, tx.run_ids)) if run.ending == "cancelled")
            if aftermath := self._interruptions.aftermath(stopped):
                handle = tell("stopped", click.place, button.run_id, f"{tx.actor} pressed Stop. {aftermath}")
        return handle


def _decide(tx: Transaction, button: Button, note: str | None, shows_whole: Callable[..., bool]) -> Handle:
    node, path, visit, _ = subscribers.required(button.about, "the button's step")
    said = None if note is None else payloads.dump(note)
    answer = commands.Answer(node, button.action == "approve", button.digest, said, path, visit)
    step, request = approvals.addressed(tx.run(button.run_id), answer)
    if step.waiting and request.shown:
        asked = payloads.decode(request.shown)
        if button.title_digest not in (None, buttons.title_digest(asked["title"])):
            raise Refused("The card shows another title than the request has. Read the request in the console.")
        if answer.approved and not shows_whole(**asked):
            raise Refused(approve_elsewhere(button.run_id, step.id, request.digest))
    if not tx.ledger.prover.may_write(RUN + button.run_id):
        if tx.ledger.prover.must_sign(RUN + button.run_id):
            how = f"Set LEDGERWORK_SIGNING_KEY to that key's file, and run: {_command(button)}"
            raise Refused(f"{tx.actor} has a key, and a click cannot be signed with it. {how}")
        raise Refused(_decide_elsewhere(button))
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
    if tx.actor != button.requester and not Author(tx.ledger, tx.actor).holds(ADMIN, state.work_id or ""):
        raise Refused(f"Only {button.requester}, who started the run, or an admin can stop it.")
    if state.ending == "cancelled":
        return Handle("ignored", state.id, "It had been stopped already.")
    if not tx.apply(state.id, commands.Cancel()).events:
        raise Refused(f"It came too late: the run {f'has {state.finished}' if state.finished else 'is being undone'}.")
    return Handle("stopped", state.id)


def _decide_elsewhere(button: Button) -> str:
    return (
        f"{NOBODY_VOUCHES} Ask the operator to run `ledgerwork serve --app MODULE:APP` with a role and a key of its "
        f"own. Until then, decide with your own key or database role: {_command(button)}"
    )


def _command(button: Button) -> str:
    name = exact_name(button.run_id, subscribers.required(button.about, "the button's step"))
    return f"ledgerwork {button.action} {quote(button.run_id)} {quote(name)} --digest {quote(button.digest or '')}"
