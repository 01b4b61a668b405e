"""The options that every agent framework's integration takes."""

from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import TypedDict

from ledgerwork.api.authoring.options import check_options
from ledgerwork.api.calls import checked_name
from ledgerwork.api.context import to_millionths
from ledgerwork.core.durations import Duration, to_ms
from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.size_limits import positive_int

Price = float | Decimal
# With the backoff of `calls.py`, a model call outlasts an outage of two to three minutes.
_MAX_FLAKES = 8


class AgentOptions(TypedDict, total=False):
    stream: str | None
    role: str
    approval_timeout: Duration | None
    repeatable: Collection[str]
    prices: Mapping[str, tuple[Price, Price]]
    max_flakes: int


class Options:
    def __init__(self, given: AgentOptions) -> None:
        check_options(given, AgentOptions)
        stream, flakes = given.get("stream"), given.get("max_flakes", _MAX_FLAKES)
        self.stream = None if stream is None else checked_name(stream, "A stream's name")
        self.role = checked_name(given.get("role", "admin"), "A role")
        self.approval_timeout = given.get("approval_timeout")
        if self.approval_timeout is not None:
            to_ms(self.approval_timeout, "approval_timeout")
        names = given.get("repeatable", ())
        self.repeatable = frozenset([names] if isinstance(names, str) else names)
        self.max_flakes = 0 if flakes == 0 else positive_int(flakes, "max_flakes, unless it is 0,")
        self._prices = {model: _checked(model, pair) for model, pair in given.get("prices", {}).items()}

    def cost(self, model: str | None, input_tokens: int, output_tokens: int) -> Decimal | None:
        """By the user's own prices. A provider may answer with a longer name, such as one that has a date."""
        names = [name for name in self._prices if model and (model == name or model.startswith(f"{name}-"))]
        if not names:
            return None
        for_input, for_output = self._prices[max(names, key=len)]
        return Decimal(input_tokens * for_input + output_tokens * for_output) / 10**12


def _checked(model: str, pair: object) -> tuple[int, int]:
    if not (isinstance(pair, tuple | list) and len(pair) == 2):
        raise InvalidValue(f"prices[{model!r}] must be a pair: the prices of a million input and output tokens.")
    return to_millionths(pair[0]), to_millionths(pair[1])
