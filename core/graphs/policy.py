"""How a step is run: by which code, on which queue, how often, and what a failure may have left behind."""

from typing import Literal

from msgspec import Struct

from ledgerwork.core.typed import Path

Strategy = Literal["fixed", "exponential", "jitter"]
EffectMode = Literal["idempotent", "once"]
Evidence = Literal["report", "check"]

DEFAULT_QUEUE = "default"
DEFAULT_MAX_FLAKES = 3
# The step and queue name of internal transitions, which run no user code. Every worker serves it.
ENGINE = "(engine)"
# The queue of what only a server may do, since it takes the server's key.
SERVER = "(server)"
_ERASER = "(erase) "


class Model(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, kw_only=True, gc=False):
    """The base of all structs stored in a graph. They form no cycles, so garbage collection skips them."""


class Backoff(Model, frozen=True, kw_only=True):
    max_attempts: int = 1
    delay_ms: int = 0
    cap_ms: int = 0
    strategy: Strategy = "exponential"

    def after(self, failures: int, chance: float) -> int:
        """The wait after that many failures. `chance` lies in [0, 1), and only jitter uses it."""
        doublings = 0 if self.strategy == "fixed" else min(failures - 1, self.cap_ms.bit_length())
        delay = min(self.delay_ms << doublings, self.cap_ms)
        # Jitter keeps half of the delay, so that it spreads retries out but never removes the wait.
        return round(delay * (1 + chance) / 2) if self.strategy == "jitter" else delay


class ReconcilePolicy(Model, frozen=True, kw_only=True):
    max_asks: int = 3
    settle_ms: int | None = None  # None: the lease of the attempt that is in doubt
    timeout_ms: int | None = None


class Quota(Model, frozen=True, kw_only=True):
    """A limit across the fleet: `most` at a time and `rate` starts in `every_ms`, for each value of an input."""

    most: int | None = None
    per: tuple[str, ...] = ()  # the input, and the fields within it
    rate: int | None = None
    every_ms: int = 0
    name: str | None = None  # shared with others; by default, the step's or workflow's own

    @property
    def is_serial(self) -> bool:
        """One at a time for each concurrency key. Order then matters, so a step keeps its place between retries."""
        return self.most == 1 and bool(self.per)


class Policy(Model, frozen=True, kw_only=True):
    step: str
    version: str = "1"
    queue: str = DEFAULT_QUEUE
    retry: Backoff = Backoff()
    timeout_ms: int | None = None
    effect: EffectMode | None = None
    reconcile: ReconcilePolicy | None = None
    compensate: "Policy | None" = None
    agent: bool = False  # each attempt gets an agent session
    undoes_fallback: bool = False  # compensate the node even if it fell back
    max_flakes: int = DEFAULT_MAX_FLAKES
    repeatable: bool = False  # a new visit may perform its effect again; a compensation may be called again
    evidence: Evidence | None = None  # how its outcome is published, if the run is bound to a work item
    remote: bool = False  # its worker claims it over HTTP, and no Python worker does
    durable: bool = False  # it is a durable function
    closure_of: str | None = None  # the durable function that holds its code, and whose `version` it has
    transaction: bool = False  # its result commits with its writes, so each attempt can look up the earlier ones
    limit: Quota | None = None
    receipt_schema: str | None = None  # the JSON Schema of its return type, for a receipt that a person gives
    emits: bool = False  # a call that has its effect may also emit
    calls_steps: bool = False  # it declares no effect, and may call an inner step that has one
    on_success: "Policy | None" = None
    secrets: tuple[Path, ...] = ()  # the secrets in its return type, or in its webhook's body
    # Set if an output given as JSON needs validating against the return type. "validators" may change the value.
    model: Literal["fields", "validators"] | None = None

    @property
    def is_once_only(self) -> bool:
        """Whether not even a failure edge may have its effect performed again."""
        return self.effect == "once" and not self.repeatable

    @property
    def is_undone_in_transaction(self) -> bool:
        """Whether both it and its compensator are transactional."""
        return self.transaction and self.compensate is not None and self.compensate.transaction


CONTROL = Policy(step=ENGINE, queue=ENGINE)
UNDOABLE_CALL = Policy(step=ENGINE, queue=ENGINE, compensate=CONTROL)


def eraser_of(policy: Policy) -> Policy:
    """The subscriber that deletes what a transactional step has stored for an erased run. It hardly ever gives up."""
    retry = Backoff(max_attempts=10_000, delay_ms=250, cap_ms=3_600_000)
    return Policy(step=_ERASER + policy.step, queue=policy.queue, retry=retry, max_flakes=10_000, transaction=True)


def erased_by(subscriber: str) -> str | None:
    """Given the handler name of a subscriber: the step that it is the eraser of, if it is one."""
    name = subscriber.partition(" ")[2].rpartition("@")[0]
    return name.removeprefix(_ERASER) if name.startswith(_ERASER) else None


def handler(policy: Policy, role: str) -> str:
    """The name under which workers offer the code. A subscriber may be named like a step."""
    if policy.closure_of:
        return f"function {policy.closure_of}@{policy.version}"
    kind = (
        "subscriber" if role == "delivery" else "remote" if policy.remote else "function" if policy.durable else "step"
    )
    return f"{kind} {policy.step}@{policy.version}"
