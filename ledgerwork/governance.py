"""Judge governance objects without a database.

reading = read(load_sources("evidence/"), Profile.load("profile.json"))
reading.to_json()
"""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Self

import msgspec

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
from ledgerwork.core.governance.canonical import BadJson, parse
from ledgerwork.core.governance.sources import storable_id

PROFILE_FILE = "profile.json"
MANIFEST = "ledgerwork-export.json"

__all__ = [
    "MAX_SOURCE_BYTES", "OBJECT_SCHEMA", "MemoryIndex", "Profile", "ProfileError", "Reading", "Signer", "Standing",
    "build_object", "explain", "gate", "load_sources", "read",
]  # fmt: skip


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


def load_sources(folder: str | PathLike[str], but: str | PathLike[str] | None = None) -> Iterator[tuple[str, bytes]]:
    """Every file under `folder`, one at a time, apart from its `profile.json` and the file `but`.

    A file's source id is its relative path, or in an export, the id that it was stored under.
    """
    root = Path(folder)
    if not root.is_dir():
        raise InvalidValue(f"{root} is not a folder.")
    ids, skipped = _exported_ids(root / MANIFEST), {PROFILE_FILE, MANIFEST}
    if but is not None and Path(but).resolve().is_relative_to(root.resolve()):
        skipped.add(Path(but).resolve().relative_to(root.resolve()).as_posix())
    names = {path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file()} - skipped
    if missing := sorted(ids.keys() - names):
        raise InvalidValue(
            f"The export {root} lacks {len(missing):,} of the files that it lists, such as {missing[0]}."
        )
    for name in sorted(names):
        try:
            yield storable_id(ids.get(name, name)), (root / name).read_bytes()
        except OSError as error:
            raise InvalidValue(f"{root / name} cannot be read: {error.strerror}.") from None


class _Manifest(msgspec.Struct):
    source_ids: dict[str, str]


def _exported_ids(manifest: Path) -> dict[str, str]:
    try:
        return msgspec.convert(parse(manifest.read_bytes()), _Manifest).source_ids if manifest.exists() else {}
    except (OSError, BadJson, msgspec.ValidationError, UnicodeError) as error:
        raise InvalidValue(f"{manifest} is damaged, or the export was cut short: {error}") from None
