"""Telling a plea to stop from a request for work."""

import re

_BARE = re.compile(r"\W*(please\W+)?(stop|cancel|abort|halt)(\W+(it|this|that|now|please))*\W*", re.IGNORECASE)
_BEGINNING = re.compile(r"\W*(please\W+)?stop\b", re.IGNORECASE)
_LONGEST = 100


def is_stop(text: str, *, in_thread: bool) -> bool:
    """Outside a thread, "stop the staging server" is a request like any other."""
    return bool(_BARE.fullmatch(text[:_LONGEST]) or (in_thread and _BEGINNING.match(text[:_LONGEST])))
