"""What can be asked of a run, and what it answers."""

from msgspec import Struct

from ledgerwork.core.events.runs import Outcome, StepId
from ledgerwork.core.limits import Limits
from ledgerwork.core.runs.sharing import KeyState
from ledgerwork.core.runs.state import Message
from ledgerwork.core.runs.subscriptions import Subscriptions


class Start(Struct, frozen=True):
    input: bytes


class Claim(Struct, frozen=True):
    """A worker asks to start the attempt that a step is queued for."""

    step_id: StepId
    lease_ms: int
    key: KeyState | None = None  # the state of the business key that `wanted_key` named


class TakeOver(Struct, frozen=True):
    """The lease of this attempt has expired."""

    attempt: int
    max_crashes: int


class Report(Struct, frozen=True):
    """How an attempt ended. `payload` is its value if it succeeded, and otherwise its error."""

    attempt: int
    outcome: Outcome
    payload: bytes | None = None
    messages: tuple[Message, ...] = ()


class Cancel(Struct, frozen=True):
    compensate: bool = False


class Retry(Struct, frozen=True):
    node: str | None = None


class Resolve(Struct, frozen=True):
    """A person says that the effect stands, with this receipt, or (with None) that it does not."""

    node: str
    receipt: bytes | None
    note: bytes | None = None


class Redeliver(Struct, frozen=True):
    number: str


Request = Start | Claim | TakeOver | Report | Cancel | Retry | Resolve | Redeliver


class Command(Struct, frozen=True):
    """A request, with all that deciding needs from outside the run."""

    request: Request
    at: int
    actor: str
    subscriptions: Subscriptions = Subscriptions()
    limits: Limits = Limits()
