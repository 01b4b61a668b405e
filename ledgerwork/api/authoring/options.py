"""`Retry`, and checking the options that users give when they declare or call something."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import get_args

from ledgerwork.core.durations import Duration, to_ms
from ledgerwork.core.errors import InvalidValue, suggest
from ledgerwork.core.graphs.policy import Backoff, Strategy
from ledgerwork.core.size_limits import positive_int

_DEFAULT_CAP_MS = 3_600_000


@dataclass(frozen=True)
class Retry:
    """How often a step is tried, counting the first time, and how long it waits in between.

    "fixed" always waits `backoff`. "exponential" doubles it each time, up to `max_backoff` (an hour, or
    `backoff` if that is longer). "jitter" waits between half and all of what "exponential" would.
    """

    max_attempts: int = 3
    backoff: Duration = "200ms"
    strategy: Strategy = "exponential"
    max_backoff: Duration | None = None

    def __post_init__(self) -> None:
        self.compile()

    def compile(self) -> Backoff:
        delay_ms = to_ms(self.backoff, "backoff", allow_zero=True)
        cap_ms = max(delay_ms, _DEFAULT_CAP_MS) if self.max_backoff is None else to_ms(self.max_backoff, "max_backoff")
        check_choice("strategy", self.strategy, get_args(Strategy))
        attempts = positive_int(self.max_attempts, "max_attempts")
        return Backoff(max_attempts=attempts, delay_ms=delay_ms, cap_ms=cap_ms, strategy=self.strategy)


def compile_retry(retry: object) -> Backoff:
    if not isinstance(retry, Retry):
        raise InvalidValue(f"retry={retry!r} must be a Retry, such as Retry(max_attempts=3, backoff='200ms').")
    return retry.compile()


def to_timeout_ms(timeout: Duration | None) -> int | None:
    return None if timeout is None else to_ms(timeout, "timeout")


def check_options(given: Iterable[str], known: type) -> None:
    for option in given:
        if option not in known.__annotations__:
            raise InvalidValue(f"There is no option {option}=.{suggest(option, known.__annotations__)}")


def check_bool(option: str, value: object) -> bool:
    """Text such as "false", from an environment variable, must not count as true."""
    if not isinstance(value, bool):
        raise InvalidValue(f"{option} is True or False, not {value!r}.")
    return value


def check_choice(option: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InvalidValue(f"{option}={value!r} is not known.{suggest(str(value), choices)}")
