"""Finding a class by the name under which a value or an exception was stored."""

import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from weakref import WeakKeyDictionary, WeakValueDictionary

# The class that was last stored or found under each name. A function's local class cannot be imported.
_KNOWN: WeakValueDictionary[str, type] = WeakValueDictionary()
_LOCAL: WeakKeyDictionary[Callable[..., object], Mapping[int, type]] = WeakKeyDictionary()


def name_of(cls: type) -> str:
    name = f"{cls.__module__}:{cls.__qualname__}"
    _KNOWN[name] = cls
    return name


def short(name: str) -> str:
    return name.partition(":")[2].rpartition("<locals>.")[2]


def local_classes(function: Callable[..., object]) -> Mapping[int, type]:
    """By id, the classes from functions' bodies that existed when this was first asked for the function."""
    if function not in _LOCAL:
        _LOCAL[function] = WeakValueDictionary({id(cls): cls for cls in with_subclasses(object) if is_local(cls)})
    return _LOCAL[function]


def is_local(cls: type) -> bool:
    return "<locals>" in cls.__qualname__


def local_in(encoded: bytes) -> Iterator[type]:
    """The classes from functions' bodies in a value that has just been encoded."""
    strings = encoded.split(b'"') if b".<locals>." in encoded else ()
    return filter(None, (_KNOWN.get(each.decode()) for each in strings if b".<locals>." in each))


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
