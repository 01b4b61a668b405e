"""Matching the filters of a listing against the values that exist."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from ledgerwork.core.errors import InvalidValue, suggest
from ledgerwork.core.names import check_name, shorten

# One value, several with commas between them, or a list of either. None asks for everything.
Wanted = str | Iterable[str] | None
# A row passes a filter if it has one of these values. None lets every row pass.
Chosen = tuple[str, ...] | None


def choose(
    what: str,
    wanted: Wanted,
    known: Iterable[str],
    more: Callable[[], Iterable[str]] = tuple,
    *,
    unknown: Callable[[str], str] | None = None,
) -> Chosen:
    """The known values that `wanted` names, ignoring case. Any other is refused, with a suggestion.

    An exact match is never split at its commas. `more` gives further known values that are costly to find, and is
    called only if needed. `unknown` builds the error message.
    """
    if wanted is None:
        return None
    given, values = texts(what, wanted), set(known)
    if not all(text in values or values.issuperset(parts(text)) for text in given):
        values.update(more())
    found, missing = _match(given, values)
    if missing:
        text = shorten(check_name(missing[0], what), 100)
        said = unknown(text) if unknown else f"{what}={text!r} is not known."
        raise InvalidValue(said + (suggest(text.lower() if text.isupper() else text, values) or " There is none yet."))
    return tuple(dict.fromkeys(found))


def texts(what: str, wanted: object) -> list[str]:
    given = list(wanted) if isinstance(wanted, Iterable) and not isinstance(wanted, str | bytes) else [wanted]
    if not given:
        raise InvalidValue(f"{what} is an empty list, which nothing matches. Give a value, or leave it out.")
    for each in given:
        if not isinstance(each, str):
            raise InvalidValue(f"{what} must be text, or a list of texts, not {type(each).__name__}.")
    return [str.__str__(each) for each in given]


def parts(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()] or [text]


def _match(given: list[str], values: set[str]) -> tuple[list[str], list[str]]:
    by_case: defaultdict[str, list[str]] = defaultdict(list)
    for value in sorted(values):
        by_case[value.casefold()].append(value)

    def meant(text: str) -> list[str]:
        return [text] if text in values else by_case.get(text.casefold(), [])

    asked = [part for text in given for part in ([text] if meant(text) else parts(text))]
    return [value for part in asked for value in meant(part)], [part for part in asked if not meant(part)]
