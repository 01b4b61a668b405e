"""Declaring an app's channels: Slack, and inbound and outbound webhooks. A declaration holds no secrets."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from urllib.parse import urlsplit

from ledgerwork.api.authoring.functions import Function
from ledgerwork.api.authoring.options import Retry, check_bool, compile_retry
from ledgerwork.api.authoring.steps import F
from ledgerwork.api.authoring.workflows import Workflow
from ledgerwork.core.durations import Duration, to_ms
from ledgerwork.core.errors import InvalidValue, suggest
from ledgerwork.core.governance.work_sessions import WORK_SESSION
from ledgerwork.core.graphs.policy import DEFAULT_QUEUE, Backoff
from ledgerwork.core.names import check_name, check_own_identity
from ledgerwork.core.stop_words import DEFAULT_STOP_WORDS, words_of

SLACK = "slack"
WEBHOOK_NAME = re.compile("[a-z][a-z0-9_]{0,63}")
# About three days in all, which is what Standard Webhooks advises.
_WEBHOOK_RETRY = Retry(max_attempts=20, backoff="5s", strategy="jitter", max_backoff="12h")
_SLACK_RETRY = Retry(max_attempts=8, backoff="1s", strategy="jitter", max_backoff="2m")


@dataclass(frozen=True)
class StartRun:
    """Return it from a webhook or mention handler to start a run. The default `id` derives from the request's."""

    workflow: Workflow | str
    input: object = None
    id: str | None = None
    _: KW_ONLY
    subject: str | None = None


@dataclass(frozen=True)
class SendSignal:
    """Return it from a webhook handler to send a signal. Give `key` if different webhooks may report one event."""

    run_id: str
    name: str
    payload: object = None
    key: str | None = None


@dataclass(frozen=True)
class Mention:
    """A Slack message to the app. `text` omits the app's name, and `identity` is the sender's mapped identity."""

    text: str
    identity: str
    conversation: str


@dataclass(frozen=True)
class OutboundWebhook:
    name: str
    url: str = field(repr=False)
    topics: tuple[str, ...]
    retry: Backoff
    queue: str
    details: bool


@dataclass(frozen=True)
class InboundWebhook:
    name: str
    route: Function
    identity: str
    queue: str


@dataclass(frozen=True)
class Chat:
    conversation: str | None
    workflows: tuple[str, ...] | None
    identify: Callable[[str], str | None]
    mention: Callable[[Mention], StartRun | None] | None
    settle_ms: int
    retry: Backoff
    queue: str
    details: bool
    stop_words: tuple[str, ...]


class Channels:
    """The part of `App` that declares channels. Only workers use them, so the test harness sends nothing."""

    workflows: dict[str, Workflow]

    def __init__(self) -> None:
        self.channels: dict[str, OutboundWebhook | InboundWebhook | Chat] = {}

    def webhook(
        self,
        name: str,
        url: str,
        topic: str,
        *more: str,
        retry: Retry = _WEBHOOK_RETRY,
        queue: str = DEFAULT_QUEUE,
        details: bool = False,
    ) -> None:
        """Send the messages of these topics to a URL, signed with LEDGERWORK_WEBHOOK_SECRET_<NAME>.

        With `details`, the `reason` in built-in topics quotes errors, which may hold users' values.
        """
        topics = tuple(check_name(each, "A topic") for each in (topic, *more))
        url = check_url(url, f"The URL of the webhook {name!r}")
        channel, backoff = _webhook(name), compile_retry(retry)
        self._connect(
            channel, OutboundWebhook(name, url, topics, backoff, _queue(queue), check_bool("details", details))
        )

    def on_webhook(self, name: str, *, identity: str | None = None, queue: str = DEFAULT_QUEUE) -> Callable[[F], F]:
        """Declare the handler of verified POSTs to /webhooks/NAME.

        The function takes the body, and returns a `StartRun`, a `SendSignal` or None. It may be called more than
        once for a webhook, and what it returns is done once, as `identity`: by default "webhook:NAME".
        """
        channel = _webhook(name)
        who = channel if identity is None else check_own_identity(identity)

        def declare(fn: F) -> F:
            route = Function(fn)
            if len(route.parameters) != 1 or route.wants_context or route.is_async:
                raise InvalidValue(f"{route.name} must be a plain function with one parameter, for the body.")
            self._connect(channel, InboundWebhook(name, route, who, _queue(queue)))
            return fn

        return declare

    def slack(
        self,
        channel: str | None = None,
        *,
        users: Mapping[str, str] | Callable[[str], str | None],
        workflows: Iterable[Workflow | str] | None = None,
        mention: Workflow | str | Callable[[Mention], StartRun | None] | None = None,
        settle: Duration = "15s",
        retry: Retry = _SLACK_RETRY,
        queue: str = DEFAULT_QUEUE,
        details: bool = True,
        stop_words: Iterable[str] = DEFAULT_STOP_WORDS,
    ) -> None:
        """Post the runs of `workflows` (by default, all) in `channel`, and a run that a mention starts in its thread.

        `users` maps Slack user ids to identities. `mention` is the workflow that a mention starts, with the input
        `{"text": ...}`, or a function that chooses one. If a post may or may not have arrived, it is looked up after
        `settle`. Without `details`, runs' outputs and error text are kept out of the channel. A message that only
        says one of `stop_words` starts nothing, and is answered with a pointer to the Stop button.
        """
        if channel is not None and not (isinstance(channel, str) and re.fullmatch("[CGD][A-Z0-9]{2,30}", channel)):
            raise InvalidValue(f"channel={channel!r} must be a channel's id, such as 'C0123ABCD', and not its name.")
        if channel is None and (workflows is not None or mention is None):
            raise InvalidValue("Give app.slack a channel to follow runs in. Only mention= works without one.")
        if isinstance(workflows, str | Workflow):
            workflows = [workflows]
        names = (
            None
            if workflows is None
            else tuple(each if each == WORK_SESSION else self._known(each) for each in workflows)
        )
        if isinstance(mention, str | Workflow):
            started = self._known(mention)
            mention = lambda said: StartRun(started, {"text": said.text})  # noqa: E731
        elif not (mention is None or callable(mention)):
            raise InvalidValue(f"mention={mention!r} must be a workflow, or a function that returns a StartRun.")
        settle_ms = to_ms(settle, "settle", allow_zero=True)
        identify, details = _identity_lookup(users), check_bool("details", details)
        backoff, words = compile_retry(retry), _stop_words(stop_words)
        chat = Chat(channel, names, identify, mention, settle_ms, backoff, _queue(queue), details, words)
        self._connect(SLACK, chat)

    def _known(self, workflow: Workflow | str, purpose: str = "") -> str:
        name = workflow.name if isinstance(workflow, Workflow) else check_name(workflow, "A workflow's name")
        if name not in self.workflows:
            raise InvalidValue(f"This app has no workflow {name!r}{purpose}.{suggest(name, self.workflows)}")
        return name

    def _connect(self, name: str, declared: OutboundWebhook | InboundWebhook | Chat) -> None:
        if self.channels.setdefault(name, declared) is not declared:
            raise InvalidValue(f"This app has the channel {name!r} already. A webhook's name serves one direction.")


def check_url(url: object, what: str) -> str:
    """The error does not quote the URL, which may hold a secret."""
    try:
        if isinstance(url, str) and re.fullmatch(r"https?://\S+", url) and url.isprintable():
            parts = urlsplit(url)
            if parts.hostname and parts.port != 0:
                return url
    except ValueError:
        pass
    raise InvalidValue(f"{what} must be an http:// or https:// address, with a host and no spaces.")


def webhook_channel(name: str) -> str:
    return f"webhook:{name}"


def _webhook(name: str) -> str:
    if not (isinstance(name, str) and WEBHOOK_NAME.fullmatch(name)):
        raise InvalidValue(f"A webhook's name is a-z, then up to 63 of a-z, 0-9 and _, which {name!r} is not.")
    return webhook_channel(name)


def _identity_lookup(users: Mapping[str, str] | Callable[[str], str | None]) -> Callable[[str], str | None]:
    if callable(users):
        return lambda user: (identity := users(user)) and check_own_identity(identity)
    if not isinstance(users, Mapping):
        raise InvalidValue("users= maps Slack's user ids to identities: give a dict, or a function.")
    for user in users:
        if not (isinstance(user, str) and re.fullmatch("[UW][A-Z0-9]+", user)):
            raise InvalidValue(f"{user!r} is not a Slack user's id, such as 'U0123ABCD'. Names can be changed.")
    return {user: check_own_identity(identity) for user, identity in users.items()}.get


def _stop_words(given: Iterable[str]) -> tuple[str, ...]:
    if not isinstance(given, Iterable):
        raise InvalidValue(f"stop_words={given!r} must be a list of words or phrases, such as ['stop', '停止'].")
    words = [check_name(each, "A stop word") for each in ([given] if isinstance(given, str) else given)]
    if empty := [each for each in words if not words_of(each)]:
        raise InvalidValue(
            f"The stop word {empty[0]!r} has no letter or digit. Give an emoji by its name: ':no_entry:'."
        )
    return tuple(sorted({*words}))  # a set's order must not make each worker's declaration a new one


def _queue(queue: str) -> str:
    return check_name(queue, "A queue's name")
