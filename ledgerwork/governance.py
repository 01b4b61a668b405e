"""Judge governance objects without a database.

reading = read(load_sources("evidence/"), Profile.load("profile.json"))
reading.to_json()
"""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Self

from ledgerwork.core import governance as core
from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.governance import (
    MAX_SOURCE_BYTES,
    OBJECT_SCHEMA,
    MemoryIndex,
    ProfileError,
    Reading,
    Signer,
    Standing,
    build_object,
    explain,
    gate,
    read,
)

__all__ = [
    "MAX_SOURCE_BYTES",
    "OBJECT_SCHEMA",
    "MemoryIndex",
    "Profile",
    "ProfileError",
    "Reading",
    "Signer",
    "Standing",
    "build_object",
    "explain",
    "gate",
    "load_sources",
    "read",
]


class Profile(core.Profile):
    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a JSON file. Raises `ProfileError`, naming the file and the field at fault."""
        try:
            data = Path(path).read_bytes()
        except OSError as error:
            raise ProfileError(f"The profile {path} cannot be read: {error.strerror}.") from None
        return cls.from_json(data, name=f"The profile {path}")

    @classmethod
    def builtin(cls, admin: str) -> Self:
        return cls(core.builtin_profile(admin).document)


def load_sources(folder: str | PathLike[str]) -> Iterator[tuple[str, bytes]]:
    """Every file under `folder`, one at a time, with its relative path as its source id."""
    root = Path(folder)
    if not root.is_dir():
        raise InvalidValue(f"{root} is not a folder.")
    for path in sorted(root.rglob("*")):
        if path.is_file():
            try:
                yield path.relative_to(root).as_posix(), path.read_bytes()
            except OSError as error:
                raise InvalidValue(f"{path} cannot be read: {error.strerror}.") from None
