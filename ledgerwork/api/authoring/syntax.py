"""Parsing the source of a user's module, which may happen on any of a worker's threads."""

import ast
import threading
from contextlib import suppress

_parsing = threading.Lock()
_TRIES = 10


def parse(source: str) -> ast.Module | None:
    """None if it is no Python, as when the file has been edited since it was imported, or is a notebook's cell.

    Some releases of Python 3.11 and 3.12 raise `SystemError` if another thread parses meanwhile, as `traceback` does.
    """
    with _parsing, suppress(SyntaxError):
        for _ in range(_TRIES):
            with suppress(SystemError):
                return ast.parse(source)
    return None
