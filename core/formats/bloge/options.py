"""The values of options that must be known before any run."""

from ledgerwork.core.durations import to_ms
from ledgerwork.core.formats.bloge.entries import choice, settings
from ledgerwork.core.formats.bloge.scopes import Scope
from ledgerwork.core.formats.bloge.source import Syntax, Wrong, checked_at
from ledgerwork.core.formats.bloge.values import value, work_out
from ledgerwork.core.graphs.policy import Backoff

_MOST = 1_000_000_000
_LONGEST_BACKOFF_MS = 3_600_000


def count(syntax: Syntax, scope: Scope, option: str, least: int) -> int:
    number = work_out(value(syntax, scope), syntax)
    if type(number) is not int or not least <= number <= _MOST:
        raise Wrong(syntax, "invalid-value", f"{option} must be a whole number from {least} to {_MOST:,}.")
    return number


def milliseconds(syntax: Syntax, scope: Scope, option: str, *, allow_zero: bool = False) -> int:
    if syntax.kind == "number" and syntax.text != "0":
        raise Wrong(syntax, "invalid-value", f"{option} needs a unit, as in {syntax.text}s or {syntax.text}ms.")
    length = work_out(value(syntax, scope), syntax)
    if not isinstance(length, str | int | float):
        raise Wrong(syntax, "invalid-value", f"{option} must be a duration, such as 5s.")
    with checked_at(syntax):
        return to_ms(length, option, allow_zero=allow_zero)


def backoff(syntax: Syntax, scope: Scope) -> Backoff:
    """`attempts` counts the executions after the first."""
    given = settings(syntax.parts, "retry", ("attempts", "backoff", "strategy")) if syntax.kind == "object" else {}
    if "attempts" not in given:
        raise Wrong(syntax, "invalid-value", "Write retry as { attempts: 2, backoff: 200ms, strategy: fixed }.")
    delay_ms = milliseconds(given["backoff"], scope, "backoff", allow_zero=True) if "backoff" in given else 0
    return Backoff(
        max_attempts=count(given["attempts"], scope, "attempts", 0) + 1,
        delay_ms=delay_ms,
        cap_ms=max(delay_ms, _LONGEST_BACKOFF_MS),
        strategy=choice(given, "strategy", "fixed", "exponential", "jitter"),
    )


def dependencies(given: dict[str, Syntax], scope: Scope) -> tuple[str, ...]:
    if "depends_on" not in given:
        return ()
    if given["depends_on"].kind != "list":
        raise Wrong(given["depends_on"], "invalid-value", "depends_on must be a list, such as [first, second].")
    return tuple(dict.fromkeys(scope.node(name) for name in given["depends_on"].parts[1:]))
