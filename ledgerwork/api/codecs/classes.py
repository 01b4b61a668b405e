"""Finding a class by the name under which a value or an exception was stored."""

import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from weakref import WeakValueDictionary

# The class that was last stored or found under each name. A function's local class cannot be imported.
_KNOWN: WeakValueDictionary[str, type] = WeakValueDictionary()


def name_of(cls: type) -> str:
    name = f"{cls.__module__}:{cls.__qualname__}"
    _KNOWN[name] = cls
    return name


def short(name: str) -> str:
    return name.partition(":")[2].rpartition("<locals>.")[2]


def defined_in(function: Callable[..., object], encoded: bytes) -> str | None:
    """The short name of a class that the encoded value names, and that is local to the function."""
    function = inspect.unwrap(function)
    prefix = f'"{function.__module__}:{getattr(function, "__qualname__", "")}.<locals>.'
    _, found, rest = encoded.decode().partition(prefix)
    return short(":" + rest.partition('"')[0]) if found else None


def find(name: str) -> type | None:
    """A stored name never imports a new package, only a module of a loaded one, since SDKs load theirs lazily."""
    if found := _KNOWN.get(name):
        return found
    module, _, qualified = name.partition(":")
    if module.partition(".")[0] in sys.modules and not module.endswith(".__main__"):
        with suppress(ImportError):
            importlib.import_module(module)
    loaded = [cls for cls in with_subclasses(object) if cls.__qualname__ == qualified and cls.__module__ == module]
    return _KNOWN.setdefault(name, loaded[-1]) if loaded else None


def with_subclasses(cls: type) -> Iterator[type]:
    yield cls
    subclasses: list[type] = type.__subclasses__(cls)
    for subclass in subclasses:
        yield from with_subclasses(subclass)


def is_subclass(cls: object, base: type | tuple[type, ...]) -> bool:
    try:
        return isinstance(cls, type) and issubclass(cls, base)
    except TypeError:  # a protocol
        return False
