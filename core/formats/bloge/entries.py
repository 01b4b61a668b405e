"""Reading the entries of a block. Unknown and duplicate entries are refused."""

from collections.abc import Collection, Iterable
from typing import TypeVar

from ledgerwork.core.errors import suggest
from ledgerwork.core.formats.bloge.source import Syntax, Wrong

Word = TypeVar("Word", bound=str)

MEMBERS = ("node", "transform", "branch", "foreach", "loop", "wait", "await", "table")
_REPEATABLE = (*MEMBERS, "schema", "event")


def literal(syntax: Syntax) -> str:
    """A name, or a string that is known without running anything."""
    if syntax.kind in ("name", "variable"):
        return syntax.text
    if syntax.kind != "string" or any(part.kind != "text" for part in syntax.parts):
        raise Wrong(syntax, "invalid-value", "Expected a name, or a string without ${...}.")
    return "".join(part.text for part in syntax.parts)


def by_name(entries: Iterable[Syntax]) -> dict[str, Syntax]:
    found: dict[str, Syntax] = {}
    for entry in entries:
        name = literal(entry.parts[0])
        if found.setdefault(name, entry) is not entry:
            raise Wrong(entry.parts[0], "duplicate", f"{name!r} is given twice.")
    return found


def settings(entries: Iterable[Syntax], where: str, options: Collection[str]) -> dict[str, Syntax]:
    """The value of each option, and each inner block under its kind. Members and events are left out."""
    found: dict[str, Syntax] = {}
    for entry in (entry for entry in entries if entry.kind not in _REPEATABLE):
        name, value = entry.kind, entry
        if entry.kind in ("option", "pair"):
            name, value = literal(entry.parts[0]), entry.parts[1]
            if name not in options:
                detail = f"The option {name!r} is not supported in {where}.{suggest(name, options)}"
                raise Wrong(entry, "unsupported", detail)
        if found.setdefault(name, value) is not value:
            raise Wrong(entry, "duplicate", f"{name.removesuffix('_type')!r} is given twice in {where}.")
    return found


def choice(given: dict[str, Syntax], option: str, *supported: Word) -> Word:
    """The word that an option is set to. The first supported one is the default."""
    if option not in given:
        return supported[0]
    if (word := literal(given[option])) not in supported:
        raise Wrong(given[option], "unsupported", f"`{option} = {word}` is not supported.{suggest(word, supported)}")
    return next(each for each in supported if each == word)


def arms(entries: Iterable[Syntax]) -> tuple[list[Syntax], Syntax | None]:
    """The entries that have a condition, and what `otherwise` leads to."""
    cases, otherwise = [], None
    for entry in entries:
        if entry.parts[0].kind != "otherwise":
            cases.append(entry)
        elif otherwise:
            raise Wrong(entry, "duplicate", "`otherwise` is given twice.")
        else:
            otherwise = entry.parts[1]
    return cases, otherwise
