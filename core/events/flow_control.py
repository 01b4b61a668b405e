"""Events of flow control: a step's place under a limit, and what people have paused."""

from typing import Literal

from ledgerwork.core.events.model import Fact
from ledgerwork.core.events.runs import StepFact

Pausable = Literal["queue", "workflow"]


class LimitJoined(StepFact, frozen=True):
    """The step requests a permit. `line` is its concurrency key: the digest of its limit's name and its key."""

    type = "limit.joined"
    line: str


class RunAdmitted(StepFact, frozen=True):
    """The run is granted a permit of its workflow's limit, and holds it until it finishes."""

    type = "limit.admitted"


class Paused(Fact, frozen=True):
    type = "flow.paused"
    kind: Pausable
    name: str
    note: str | None = None


class Resumed(Fact, frozen=True):
    type = "flow.resumed"
    kind: Pausable
    name: str
