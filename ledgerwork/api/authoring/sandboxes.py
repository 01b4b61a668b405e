"""Declaring what a sandboxed program may write, read and reach."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from ledgerwork.core.errors import InvalidValue

Text = str | os.PathLike[str]

THIS_MACHINE = ("localhost", "127.0.0.1")
# Such a port is opened inside the sandbox, where nobody may open a lower one.
_FIRST_FREE_PORT = 1024
_HOST = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>\*|(?:\*\.)?[a-z0-9_][a-z0-9_.-]*))(?::(?P<port>[0-9]{1,5}))?")


@dataclass(frozen=True, kw_only=True)
class Sandbox:
    """What an agent or a check may use under bubblewrap, besides its own folders and a preset's model."""

    writable: Collection[Text] = ()
    """More files and folders that it may change."""
    readable: Collection[Text] = ()
    """More files and folders that it may read."""
    hosts: Collection[str] = ()
    """What it may connect to, such as `example.com`, `*.example.com` or `localhost:8080`."""

    def __post_init__(self) -> None:
        for option in ("writable", "readable"):
            paths = (
                os.path.normpath(Path(text).expanduser().absolute()) for text in texts(getattr(self, option), option)
            )
            object.__setattr__(self, option, tuple(paths))
        object.__setattr__(self, "hosts", texts(self.hosts, "hosts"))
        for host in self.hosts:
            name, port = host_and_port(host)
            if name in THIS_MACHINE and (port or 0) < _FIRST_FREE_PORT:
                raise InvalidValue(f"hosts= holds {host!r}, which needs a port from {_FIRST_FREE_PORT} up.")


def host_and_port(text: str) -> tuple[str, int | None]:
    found = _HOST.fullmatch(text.lower())
    if not found or not 0 < int(found["port"] or 1) < 65536:
        raise InvalidValue(f"hosts= holds {text!r}. Give a host, as in example.com, *.example.com or localhost:8080.")
    return found["v6"] or found["name"], int(found["port"]) if found["port"] else None


def texts(given: object, option: str) -> tuple[str, ...]:
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Collection):
        no_shell = " No shell is there to split it." if option in ("command", "flags") and given else ""
        raise InvalidValue(f"{option}={given!r} must be a list of strings.{no_shell}")
    parts = tuple(os.fspath(part) if isinstance(part, os.PathLike) else part for part in given)
    for text in parts:
        if not isinstance(text, str) or "\0" in text:
            raise InvalidValue(f"{option}= holds {text!r}, and takes only text without NUL.")
    return parts
