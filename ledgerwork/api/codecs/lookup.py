"""Finds the class of a stored value among those that an annotation allows."""

from enum import Enum
from typing import Any

from ledgerwork.api.codecs import classes, records, shapes
from ledgerwork.api.codecs.classes import is_subclass
from ledgerwork.api.codecs.encoder import COLLECTIONS
from ledgerwork.api.codecs.shapes import Shape
from ledgerwork.core.typed import Typed

# The base classes that each kind may have. A class's name comes from the database, so it is checked.
_FAMILIES: dict[str, Any] = {"enum": Enum, "secret": shapes.SECRETS, "items": COLLECTIONS, "mapping": dict}


def among(stored: Typed, shape: Shape) -> type | None:
    """The class with the stored name, among the annotation's classes and their subclasses."""
    module, name = stored.of.partition(":")[0], classes.short(stored.of)
    if (key := (stored.kind, stored.of)) not in shape.found:
        bases = [each.cls for each in shape.options if is_of_family(each.cls, stored.kind)]
        named = [cls for cls in bases if classes.short(f":{cls.__qualname__}") == name]
        if not named and bases:
            classes.find(stored.of)
            derived = (cls for base in bases for cls in classes.with_subclasses(base))
            named = [cls for cls in derived if classes.short(f":{cls.__qualname__}") == name][::-1]
        if not named:
            return None
        shape.found[key] = next((cls for cls in named if cls.__module__ == module), named[0])
    return shape.found[key]


def is_of_family(cls: type, kind: str) -> bool:
    if kind in ("record", "root"):
        return records.is_record(cls)
    return cls is not object and is_subclass(cls, _FAMILIES.get(kind, object))


def record_class(stored: Typed, shape: Shape) -> type | None:
    """A class from another module matches if its digest does, as when a script is also imported as a module."""
    cls = among(stored, shape)
    if cls is None or cls.__module__ == stored.of.partition(":")[0]:
        return cls
    return cls if records.describe(cls).digest == stored.more.get("digest") else None
