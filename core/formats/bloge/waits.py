"""`wait` and `await`."""

from ledgerwork.core import cron
from ledgerwork.core.durations import spell
from ledgerwork.core.errors import suggest
from ledgerwork.core.formats.bloge.entries import choice, literal, settings
from ledgerwork.core.formats.bloge.options import dependencies, milliseconds
from ledgerwork.core.formats.bloge.scopes import Scope
from ledgerwork.core.formats.bloge.source import ABSENT, Syntax, Wrong, checked_at
from ledgerwork.core.formats.bloge.values import const, fields, is_constant, value, work_out
from ledgerwork.core.graphs.expressions import DictOf, Ref
from ledgerwork.core.graphs.nodes import Expected, Node, Timer, Wait
from ledgerwork.core.names import check_name
from ledgerwork.core.times import read_time

_FIRED = DictOf(items={"triggeredBy": const("timer"), "firedAt": Ref(part="now")})


def wait(name: str, syntax: Syntax, scope: Scope) -> list[Node]:
    own, timer, after, *entries = syntax.parts
    given = settings(entries, "a wait", ("signal_key", "depends_on"))
    if "on_timeout" in given and "on_fire" in given:
        raise Wrong(given["on_fire"], "duplicate", "on_fire and on_timeout mean the same. Keep one of them.")
    expiry = given.get("on_timeout") or given.get("on_fire")
    node = Wait(
        name=name,
        after=(scope.node(after), *dependencies(given, scope)),
        signals=(_keyed(own.text, given["signal_key"], scope),) if "signal_key" in given else (),
        timer=_timer(timer, scope),
        on_timeout=DictOf(items=fields(expiry.parts[0], scope)) if expiry else _FIRED,
    )
    return [node]


def await_(name: str, syntax: Syntax, scope: Scope) -> list[Node]:
    entries = syntax.parts[1:]
    given = settings(entries, "an await", ("depends_on", "timeout", "mode"))
    choice(given, "mode", "any")
    signals = tuple(_event(entry, scope) for entry in entries if entry.kind == "event")
    if not signals:
        raise Wrong(syntax, "incomplete", 'An await needs at least one `event "name"`.')
    if (expiry := given.get("on_timeout")) and "timeout" not in given:
        raise Wrong(expiry, "incomplete", "on_timeout needs a timeout.")
    node = Wait(
        name=name,
        after=dependencies(given, scope),
        signals=signals,
        timer=_duration(given["timeout"], scope, "timeout") if "timeout" in given else None,
        on_timeout=DictOf(items=fields(expiry.parts[0], scope)) if expiry else None,
    )
    return [node]


def _keyed(node: str, syntax: Syntax, scope: Scope) -> Expected:
    """A signal's name is part of the graph, so a key that only the run knows is matched in the payload."""
    key = value(syntax, scope)
    if is_constant(key):
        return Expected(signal=_signal(work_out(key, syntax), syntax))
    return Expected(signal=node, field="signal_key", value=key)


def _event(syntax: Syntax, scope: Scope) -> Expected:
    name, where = syntax.parts
    signal = _signal(literal(name), name)
    if where is ABSENT:
        return Expected(signal=signal)
    return Expected(signal=signal, field=where.parts[0].text, value=value(where.parts[1], scope))


def _signal(name: object, at: Syntax) -> str:
    with checked_at(at):
        return check_name(name, "A signal's name")


def _duration(syntax: Syntax, scope: Scope, what: str) -> Timer:
    if is_constant(length := value(syntax, scope)):
        length = const(spell(milliseconds(syntax, scope, what, allow_zero=True)))
    return Timer(value=length)


def _timer(syntax: Syntax, scope: Scope) -> Timer:
    kind = syntax.parts[0].text if syntax.kind == "call" else "duration"
    if kind in ("duration", *(scope.unit.host.functions if scope.unit.host else ())):
        return _duration(syntax, scope, "wait")
    if kind not in ("deadline", "cron"):
        raise Wrong(syntax, "unsupported", f"The timer {kind!r} is not supported.{suggest(kind, ('deadline', 'cron'))}")
    if len(syntax.parts) != 2:
        raise Wrong(syntax, "invalid-value", f"{kind} takes one string.")
    argument = syntax.parts[1]
    if is_constant(when := value(argument, scope)):
        text = str(work_out(when, argument))
        with checked_at(argument):
            if kind == "cron":
                cron.check(text, "UTC")
            else:
                read_time(text, "deadline", None)
    return Timer(kind="cron" if kind == "cron" else "deadline", value=when)
