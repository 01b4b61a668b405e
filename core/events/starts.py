"""Events that add to a run's start."""

from ledgerwork.core.events.model import Fact


class Labelled(Fact, frozen=True):
    """The payload is the run's labels, by name."""

    type = "run.labelled"


class Debounced(Fact, frozen=True):
    """The run has not begun, and was started again under its debounce key. The payload is its input from here on."""

    type = "run.debounced"
    not_before: int
