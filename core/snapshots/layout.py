"""The classes that a run's state is made of, found by following its annotations."""

from enum import Enum
from functools import cache
from typing import Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

from msgspec import NODEFAULT, Struct

from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.runs.state import RunState

# The classes of rpds take no parameters at run time, so these stand in for them while annotations are read.
_GENERIC: dict[str, Any] = {"HashTrieMap": dict, "HashTrieSet": set, "List": list}


class Layout(NamedTuple):
    classes: list[Any]  # a snapshot names each by its position
    numbers: dict[type, int]
    defaults: dict[type, tuple[Any, ...]]  # for each struct, by field
    description: str  # it changes whenever a class, a field or a default does


@cache
def layout() -> Layout:
    found: dict[type, str] = {}
    defaults: dict[type, tuple[Any, ...]] = {}

    def visit(hint: Any) -> str:
        """The names of the types in an annotation, spelled alike by every version of Python."""
        if origin := get_origin(hint):
            return "Literal" if origin is Literal else str(sorted(map(visit, get_args(hint))))
        if isinstance(hint, type) and hint not in found and hint is not Graph:
            if issubclass(hint, Enum):
                found[hint] = str([member.value for member in hint])
            elif names := getattr(hint, "__struct_fields__", None) or getattr(hint, "_fields", None):
                found[hint], hints = "", get_type_hints(hint, localns=_GENERIC)
                if issubclass(hint, Struct):
                    given = hint.__struct_defaults__
                    given = (NODEFAULT,) * (len(names) - len(given)) + given
                    defaults[hint] = tuple(NODEFAULT if _is_factory(each) else each for each in given)
                found[hint] = f"{[(name, visit(hints[name])) for name in names]} {defaults.get(hint)}"
        return getattr(hint, "__name__", "")

    visit(RunState)
    classes = sorted(found, key=lambda kind: (kind.__module__, kind.__name__))
    description = "\n".join(f"{kind.__name__} {found[kind]}" for kind in classes)
    return Layout(classes, {kind: number for number, kind in enumerate(classes)}, defaults, description)


def _is_factory(default: object) -> bool:
    return hasattr(default, "factory")
