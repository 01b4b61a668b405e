"""A worker's part in what a chat sends: messages, and the clicks that came to a server which lacks the app."""

from functools import partial
from shlex import quote

from msgspec.structs import replace

from ledgerwork.api.authoring.channels import Chat, Mention, StartRun
from ledgerwork.api.context import Context, Flake
from ledgerwork.core.errors import InvalidValue, PayloadError, Refused
from ledgerwork.core.runs.commands import Handle
from ledgerwork.core.stop_words import is_stop
from ledgerwork.engine.engine import Engine
from ledgerwork.projections.read import raw
from ledgerwork.workers.channels.adapter import Click, Reader, Said
from ledgerwork.workers.channels.clicks import Clicks
from ledgerwork.workers.channels.inbound import Request
from ledgerwork.workers.channels.interruptions import Interruptions
from ledgerwork.workers.channels.replies import Replies, stranger


class ChatActions:
    def __init__(self, name: str, declared: Chat, chat: Reader, engine: Engine, interruptions: Interruptions) -> None:
        self._name, self._declared, self._chat, self._engine = name, declared, chat, engine
        self._clicks = Clicks(name, declared, chat, engine, interruptions)
        replies = Replies(name, declared)
        self._tell, self._audience = replies.tell, replies.audience

    def take(self, ctx: Context) -> None:
        request = Request(ctx, self._engine)
        if request.handled:
            return
        heard = self._chat.read(request.body)
        if isinstance(heard, Click):
            self._clicks.act_on(request, heard)
            return
        identity = self._declared.identify(heard.user)
        request.act_as(identity or self._name)
        self._message(ctx, request, heard, identity)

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
            handle = self._tell("refused", said.place, None, stranger(said.user))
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
