"""A closure step: a step whose code is a closure of a durable function, as an AI agent's tool or model call is.

Unlike a plain callable, it is on record before it runs, so it can have an effect, flake, and be `unknown` after a
crash. Unlike an app step, it needs no declaration, and may use the function's variables. Any worker that has the
function can run it: if the function is not in that worker's memory, a replay makes the closure again.
"""

from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from ledgerwork.core.graphs.policy import DEFAULT_MAX_FLAKES, Backoff, EffectMode


@dataclass(frozen=True, kw_only=True, slots=True)
class ClosureStep:
    """A replay compares the `name` and the `inputs`, which are stored. `body` gets the step's own context.

    `reads` is a digest of the other values that the body can see. Only a retry or a fork compares it, as an input.
    The body has the context variables of the line that asked for it, apart from those that `leaves_out` names.
    """

    name: str
    body: Callable[[Any], Awaitable[object]]
    inputs: Mapping[str, Any] = field(default_factory=dict)
    reads: str = ""
    effect: EffectMode | None = None
    max_flakes: int = DEFAULT_MAX_FLAKES
    backoff: Backoff = field(default_factory=Backoff)
    leaves_out: Callable[[ContextVar[Any], object], bool] = lambda variable, value: False
