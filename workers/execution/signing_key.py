"""Keeps the key that LEDGERWORK_SIGNING_KEY names from steps and their programs, which could otherwise act with it."""

import os
from pathlib import Path

from ledgerwork.store.signing_keys import KEY_VARIABLE

_withheld: list[Path] = []


def withhold() -> None:
    """Take the variable out of this process's environment. Only a process that is ours alone should call it."""
    _withheld[:] = files()
    os.environ.pop(KEY_VARIABLE, None)


def files() -> list[Path]:
    """What a sandbox has to hide."""
    named = os.environ.get(KEY_VARIABLE)
    return [*_withheld, *([Path(named).absolute()] if named else [])]
