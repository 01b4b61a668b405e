"""Times, numbers and names as people read them."""

import re
from datetime import UTC, datetime
from urllib.parse import quote, urlencode

from markupsafe import Markup

from ledgerwork.core.graphs.nodes import shown

_TONES = {
    "good": "succeeded confirmed delivered accepted done valid approved approve alive active passed started produced "
    "current acknowledged closed stopped signalled",
    "bad": "failed compensation_failed rejected reject quarantined lost timed_out verdict aborted invalid unstorable "
    "broken changed law tables dead no_worker left_open refused",
    "alert": "blocked unknown disputed partial pending_human degraded paused flaked overdue "
    "still_needed late unhandled",
    "busy": "running compensating pending closing",
    "wait": "waiting review open",
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words.split()}
_WORDS = {
    "verdict": "failed",
    "pending_human": "needs approval",
    "compensation_failed": "not undone",
    "compensated": "undone",
}
_UNITS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))
_COMMAND = "`ledgerwork "


def tone(word: str | None) -> str:
    """The CSS class that colours a state. It is never the user's text, so it is safe in HTML."""
    return _TONE_OF.get(word or "", "plain")


def words(word: str) -> str:
    return _WORDS.get(word) or word.replace("_", " ")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def span(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    return next(f"{round(seconds / size):,} {unit}" for unit, size in _UNITS if seconds >= 1.5 * size)


def instant(at: datetime) -> str:
    return at.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def when(at: datetime) -> Markup:
    seconds = (datetime.now(UTC) - at).total_seconds()
    said = "just now" if abs(seconds) < 10 else f"{span(seconds)} ago" if seconds > 0 else f"in {span(-seconds)}"
    return Markup('<time datetime="{}" title="{}">{}</time>').format(at.isoformat(), instant(at), said)


def label(node: str, path: str = "", visit: int = 1) -> str:
    return shown(node) + f"[{path}]" * bool(path) + f" (visit {visit})" * (visit > 1)


def link(id: str, kind: str = "runs", below: str = "", **query: object) -> str:
    """The address of a run, a work item or a schedule."""
    if id in (".", ".."):
        id, query = "-", {"id": id, **query}
    kept = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return f"/{kind}/{quote(id, safe='')}{below}" + (f"?{kept}" if kept else "")


def prose(text: str) -> Markup:
    """One of our own messages, with what it has between backquotes set as code."""
    parts = re.split("`([^`]+)`", text)
    return Markup().join(Markup("<code>{}</code>").format(part) if n % 2 else part for n, part in enumerate(parts))


def apart(reason: str) -> tuple[str, str]:
    """Split a reason into its explanation and its command-line advice, which a button replaces."""
    before, found, _ = reason.partition(_COMMAND)
    ends = [end.end() for end in re.finditer(r"[.?!] | (?=\($)", before)] if found else []
    return (reason[: ends[-1]].rstrip(), reason[ends[-1] :]) if ends else (reason, "")
